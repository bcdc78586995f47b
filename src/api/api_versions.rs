//! ApiVersions: which requests this broker offers.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse, ProduceRequest};
use kafka_protocol::protocol::Request;

use super::broker::Broker;
use crate::wire::{self, Envelope, Response, WireError, questions};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

/// Each with its level. Clients use transactions as in KIP-890 only if they see this.
const FEATURES: [(&str, i16); 2] = [("group.version", 1), ("transaction.version", 2)];

pub fn answer(
    broker: &Broker,
    envelope: Envelope,
    frame: Bytes,
    offered: &[(i16, RangeInclusive<i16>)],
) -> Result<Response, WireError> {
    let listed = |(key, versions): &(i16, RangeInclusive<i16>)| {
        // Like Kafka: older librdkafka compresses only if it sees Produce 0, though it never sends it.
        let min = if *key == ProduceRequest::KEY { 0 } else { *versions.start() };
        ApiVersion::default().with_api_key(*key).with_min_version(min).with_max_version(*versions.end())
    };
    let response = ApiVersionsResponse::default();
    if !VERSIONS.contains(&envelope.version) {
        // In version 0, which every client can read, so that it can try again.
        let response = response.with_error_code(Code::UnsupportedVersion.code());
        return wire::encode(
            Envelope { version: 0, ..envelope },
            response.with_api_keys(vec![listed(&(envelope.api_key, VERSIONS))]),
        );
    }
    let (_, request) = wire::decode::<ApiVersionsRequest>(frame, envelope.version)?;
    if let Err(code) = check(broker, &request, envelope.version) {
        return wire::encode(envelope, response.with_error_code(code.code()));
    }
    let mut api_keys: Vec<ApiVersion> = offered.iter().map(listed).collect();
    api_keys.sort_by_key(|api| api.api_key);
    let supported = FEATURES.into_iter().chain([(questions::FEATURE, questions::VERSION)]).map(|(name, level)| {
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(level).with_max_version(level)
    });
    let finalized = FEATURES.map(|(name, level)| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(level)
            .with_max_version_level(level)
    });
    let response = response.with_supported_features(supported.collect()).with_finalized_features(finalized.into());
    wire::encode(envelope, response.with_finalized_features_epoch(0).with_api_keys(api_keys))
}

fn check(broker: &Broker, request: &ApiVersionsRequest, version: i16) -> Result<(), Code> {
    let is_word = |text: &str| {
        !text.is_empty()
            && text.trim_matches(['.', '-']) == text
            && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c))
    };
    if version >= 3 && !(is_word(&request.client_software_name) && is_word(&request.client_software_version)) {
        return Err(Code::InvalidRequest);
    }
    // The client says whom it meant to reach, in case the address has passed to another broker.
    match (request.cluster_id.as_deref(), request.node_id) {
        (None, -1) => Ok(()),
        (None, _) | (_, -1) => Err(Code::InvalidRequest),
        (cluster, node) if cluster == broker.image().cluster_id() && node == broker.config.node_id.0 => Ok(()),
        _ => Err(Code::RebootstrapRequired),
    }
}
