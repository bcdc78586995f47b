//! A certificate's subject, spelt as Java spells it (RFC 2253), so that ACLs written for Kafka match.

use std::fmt::Write;

use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode, Tag, Tagged};

use crate::types::Timestamp;

const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub fn expiry_of(certificate: &[u8]) -> Option<Timestamp> {
    let not_after = Certificate::from_der(certificate).ok()?.tbs_certificate().validity().not_after;
    Some(Timestamp(not_after.to_unix_duration().as_millis() as i64))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Option<String> {
    let oid = oid.to_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let is_text = matches!(value.tag(), Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString);
    let mut spelt = format!("{}=", keyword.unwrap_or(&oid));
    let Some(text) = str::from_utf8(value.value()).ok().filter(|_| is_text && keyword.is_some()) else {
        spelt.push('#');
        value.to_der().ok()?.iter().try_for_each(|byte| write!(spelt, "{byte:02x}")).ok()?;
        return Some(spelt);
    };
    let inner = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    for (at, next) in text.char_indices() {
        spelt.extend((",=+<>#;\"\\".contains(next) || !inner.contains(&at)).then_some('\\').into_iter().chain([next]));
    }
    Some(spelt)
}

pub fn subject_of(certificate: &[u8]) -> Option<String> {
    let certificate = Certificate::from_der(certificate).ok()?;
    let parts = certificate.tbs_certificate().subject().iter_rdn();
    let parts = parts.map(|part| Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    let mut parts: Vec<String> = parts.collect::<Option<_>>()?;
    parts.reverse();
    Some(parts.join(","))
}
