//! `sasl.jaas.config`: a login module, a flag, options, and a semicolon. No error quotes any of it.

use std::collections::BTreeMap;

use super::secret::Secret;

const MODULES: [&str; 2] = [
    "org.apache.kafka.common.security.plain.PlainLoginModule",
    "org.apache.kafka.common.security.scram.ScramLoginModule",
];
const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

#[derive(Debug, Default, PartialEq)]
pub struct Jaas {
    /// `username` and `password`, with which this node logs in to others.
    pub login: Option<(String, Secret)>,
    /// Each `user_NAME`.
    pub users: Vec<(String, Secret)>,
}

/// Takes a word, or a text in quotes, from the start of `rest`.
fn word(rest: &mut &str) -> Result<String, &'static str> {
    *rest = rest.trim_start();
    let Some(quote) = rest.chars().next().filter(|it| ['"', '\''].contains(it)) else {
        let end = rest.find(|it: char| it.is_whitespace() || "=;".contains(it)).unwrap_or(rest.len());
        return Ok(std::mem::replace(rest, &rest[end..])[..end].to_owned());
    };
    let (mut text, mut chars) = (String::new(), rest[1..].chars());
    while let Some(next) = chars.next() {
        if next == quote {
            *rest = chars.as_str();
            return Ok(text);
        }
        text.extend(if next == '\\' { chars.next() } else { Some(next) });
    }
    Err("a quote is not closed")
}

pub fn parse(mut rest: &str) -> Result<Jaas, &'static str> {
    if rest.is_empty() {
        return Ok(Jaas::default());
    }
    if !MODULES.contains(&word(&mut rest)?.as_str()) {
        return Err("it must start with the full name of Kafka's PlainLoginModule or ScramLoginModule");
    }
    if !FLAGS.contains(&word(&mut rest)?.to_lowercase().as_str()) {
        return Err("the word \"required\" must follow the module");
    }
    let mut options = BTreeMap::new();
    while rest.trim() != ";" {
        let name = word(&mut rest)?;
        rest = rest.trim_start().strip_prefix('=').filter(|_| !name.is_empty()).ok_or(
            "expected options as name=\"value\", then one semicolon; end each line but the last with a backslash",
        )?;
        options.insert(name, word(&mut rest)?);
    }
    let login = match (options.remove("username"), options.remove("password")) {
        (None, None) => None,
        (Some(name), Some(password)) => Some((name, Secret::new(password))),
        _ => return Err("username and password go together"),
    };
    let users =
        options.into_iter().filter_map(|(it, word)| Some((it.strip_prefix("user_")?.into(), Secret::new(word))));
    let jaas = Jaas { login, users: users.collect() };
    match jaas.users.iter().chain(&jaas.login).any(|(name, password)| name.is_empty() || password.expose().is_empty()) {
        true => Err("a user's name or password is empty"),
        false => Ok(jaas),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_may_be_quoted_in_any_way() {
        let options = r#"username = node password='a "b"' user_alice="x; y=\"z\\"   "user_bob@b"=2 other=1"#;
        let user = |name: &str, password| (name.to_owned(), Secret::new(password));
        assert_eq!(
            parse(&format!("{}\tREQUIRED {options} ; ", MODULES[0])),
            Ok(Jaas {
                login: Some(user("node", "a \"b\"")),
                users: vec![user("alice", "x; y=\"z\\"), user("bob@b", "2")]
            })
        );
        assert_eq!(parse(&format!("{} required;", MODULES[1])), Ok(Jaas::default()));
    }

    #[test]
    fn what_is_cut_short_or_unknown_is_refused() {
        for options in ["", "user_a=\"x\"", "user_a=\"x;", "user_a;", "user_a=\"\";", "username=a;", "a=b; c=d;", "=;"]
        {
            assert!(parse(&format!("{} required {options}", MODULES[0])).is_err(), "{options}");
        }
        assert!(parse("com.sun.security.auth.module.Krb5LoginModule required;").is_err());
    }
}
