//! Sends the same requests to Ottla and to Apache Kafka, and compares the answers.
//!
//! `OTTLA_STORY` picks stories by a part of their name, and `OTTLA_SEEDS=17..18` the spoilt tellings.

mod codec;
mod compare;
mod deliberate;
mod mutate;
mod run;
mod schema;
mod side;
mod stories;
mod tally;

use std::env;
use std::ops::Range;

use serde_json::json;

use self::compare::OTTLA;
use self::deliberate::DELIBERATE;
use self::run::{Run, Telling, Versions};
use self::side::Side;
use self::stories::STORIES;
use self::tally::Tally;
use crate::support::process::Product;

const SEEDS: Range<u64> = 0..100;

/// What Ottla advertises, and so what must be compared.
fn offered(ottla: &mut Side, apis: &[schema::Api]) -> Versions {
    let answer = ottla.call("ApiVersions", 0, &json!({}));
    let versions = answer["ApiKeys"].as_array().unwrap().iter().map(|it| {
        let [key, first, last] = ["ApiKey", "MinVersion", "MaxVersion"].map(|name| it[name].as_i64().unwrap() as i16);
        let name = apis.iter().find(|api| api.key == key).unwrap().name.clone();
        // Both list Produce from 0, and serve it from 3. A story sends the others.
        let first = if name == "Produce" { 3 } else { first };
        (name, first..=last)
    });
    versions.collect()
}

/// Tells the stories at every version, then spoilt with each seed. Fails on any difference that is not deliberate.
fn tell(story: &str, seeds: Range<u64>) -> (Tally, Versions) {
    let apis = schema::load().leak();
    let mut sides = [Product::Kafka, Product::Ottla].map(|product| Side::launch(product, apis));
    sides.iter_mut().for_each(Side::prepare);
    let (offered, mut tally, mut cut_short) = (offered(&mut sides[OTTLA], apis), Tally::default(), Vec::new());
    let most_versions = offered.values().map(ExactSizeIterator::len).max().unwrap() as u64;
    for telling in (0..most_versions)
        .filter(|_| seeds.start == 0)
        .map(Telling::Plain)
        .collect::<Vec<_>>()
        .into_iter()
        .chain(seeds.map(Telling::Spoilt))
    {
        for (index, (name, story)) in STORIES.iter().enumerate().filter(|(_, (name, _))| name.contains(story)) {
            let mut run = Run::new(&mut sides, &mut tally, &offered, index, telling);
            story(&mut run);
            let is_plain = run.is_plain();
            cut_short.extend((!run.end() && is_plain).then(|| format!("{name} {telling:?}")));
        }
    }
    println!("{} requests, {} refused, {} with a difference", tally.requests, tally.refused, tally.differing);

    // Without the brokers' logs, which a panic would print.
    drop(sides);
    assert!(tally.unexplained.is_empty(), "{} kinds of difference are not deliberate", tally.unexplained.len());
    assert!(cut_short.is_empty(), "these ended early: {cut_short:?}");
    assert_eq!(tally.never_compared(&offered).into_iter().filter(|_| story.is_empty()).collect::<Vec<_>>(), []);
    (tally, offered)
}

#[test]
#[ignore = "needs Apache Kafka"]
fn quick() {
    tell("", 0..0);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn whole() {
    let (story, seeds) = (env::var("OTTLA_STORY").ok(), env::var("OTTLA_SEEDS").ok());
    let range = seeds.as_ref().map(|text| text.split_once("..").expect("a range, such as 0..100"));
    let range = range.map_or(SEEDS, |(first, end)| first.parse().unwrap()..end.parse().unwrap());
    let (tally, offered) = tell(story.as_deref().unwrap_or(""), range);
    if story.is_some() || seeds.is_some() {
        return;
    }
    let outdated = Vec::from_iter(DELIBERATE.iter().map(|(row, _)| row).filter(|row| !tally.met.contains(*row)));
    assert!(outdated.is_empty(), "these differences were not met: {outdated:?}");
    let rows = [
        (
            "Requests and versions",
            format!("all {} and {}", offered.len(), offered.values().map(ExactSizeIterator::len).sum::<usize>()),
        ),
        ("Stories, and seeds for each", format!("{} and {}", STORIES.len(), SEEDS.end)),
        ("Pairs of answers", tally.requests.to_string()),
        (
            "Those in which Kafka refuses something",
            format!("{}, with {} different codes", tally.refused, tally.error_codes.len()),
        ),
        ("Those with a deliberate difference", tally.differing.to_string()),
        ("Those with any other", "0".to_owned()),
    ];
    let rows = String::from_iter(rows.map(|(what, count)| format!("| {what} | {count} |\n")));
    crate::page::write("differential test", &format!("| Compared | Count |\n|---|--:|\n{rows}"));
}
