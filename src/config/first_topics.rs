//! `create.topics`: the topics that are there before the first client.

use super::error::ConfigError;
use super::kind::items;
use super::values::Values;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FirstTopic {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: Option<i16>,
    pub is_compacted: bool,
}

pub(super) fn parse(values: &Values) -> Result<Vec<FirstTopic>, ConfigError> {
    let topic = |item: &str| {
        let mut fields = item.split(':').map(str::trim);
        let name = fields.next()?.to_owned();
        let partitions = fields.next().map_or(Some(values.get("num.partitions")), |it| it.parse().ok())?;
        let replication_factor = fields.next().map(str::parse).transpose().ok()?;
        let policy = fields.next().unwrap_or("delete").to_lowercase();
        let is_valid =
            partitions > 0 && replication_factor.is_none_or(|it| it > 0) && ["compact", "delete"].contains(&&*policy);
        (is_valid && fields.next().is_none()).then_some(FirstTopic {
            name,
            partitions,
            replication_factor,
            is_compacted: policy == "compact",
        })
    };
    let expected =
        |item| ConfigError::value("create.topics", item, "expected NAME:PARTITIONS:REPLICAS, with or without :compact");
    items(&values.text("create.topics")).map(|item| topic(item).ok_or_else(|| expected(item))).collect()
}
