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

use std::ops::Range;
use std::{env, iter, thread};

use parking_lot::Mutex;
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

/// Tells the stories at every version if the seeds start at 0, and spoilt with each seed. Fails on any difference that
/// is not deliberate. A pair of brokers is mostly waited for, so several share the work.
fn tell(story: &str, seeds: Range<u64>, pairs: usize) -> (Tally, Versions) {
    let apis = schema::load().leak();
    let launch = |_| [Product::Kafka, Product::Ottla].map(|product| Side::launch(product, apis));
    let mut pairs = Vec::from_iter((0..pairs).map(launch));
    pairs.iter_mut().flatten().for_each(Side::prepare);
    let (offered, tally, cut_short) = (offered(&mut pairs[0][OTTLA], apis), Mutex::default(), Mutex::new(Vec::new()));
    let plain = if seeds.start == 0 { offered.values().map(ExactSizeIterator::len).max().unwrap() } else { 0 };
    let tellings = Mutex::new((0..plain as u64).map(Telling::Plain).chain(seeds.map(Telling::Spoilt)));
    let work = |sides: &mut [Side; 2]| {
        for telling in iter::from_fn(|| tellings.lock().next()) {
            for (index, (name, story)) in STORIES.iter().enumerate().filter(|(_, (name, _))| name.contains(story)) {
                let mut run = Run::new(sides, &tally, &offered, index, telling);
                story(&mut run);
                let is_plain = run.is_plain();
                let is_cut_short = !run.end() && is_plain;
                cut_short.lock().extend(is_cut_short.then(|| format!("{name} {telling:?}")));
            }
        }
    };
    // The brokers are stopped before a panic would print their logs.
    thread::scope(|scope| pairs.into_iter().for_each(|mut sides| _ = scope.spawn(move || work(&mut sides))));
    let (tally, cut_short) = (tally.into_inner(), cut_short.into_inner());
    assert!(cut_short.is_empty(), "these ended early: {cut_short:?}");
    assert!(tally.unexplained.is_empty(), "{} kinds of difference are not deliberate", tally.unexplained.len());
    assert_eq!(tally.never_compared(&offered).into_iter().filter(|_| story.is_empty()).collect::<Vec<_>>(), []);
    (tally, offered)
}

#[test]
#[ignore = "needs Apache Kafka"]
fn quick() {
    tell("", 0..0, 1);
}

#[test]
#[ignore = "needs Apache Kafka"]
fn whole() {
    let (story, seeds) = (env::var("OTTLA_STORY").ok(), env::var("OTTLA_SEEDS").ok());
    let range = seeds.as_ref().map(|text| text.split_once("..").expect("a range, such as 0..100"));
    let range = range.map_or(SEEDS, |(first, end)| first.parse().unwrap()..end.parse().unwrap());
    let (tally, offered) = tell(story.as_deref().unwrap_or(""), range, 4);
    if story.is_some() || seeds.is_some() {
        return;
    }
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
    let outdated = Vec::from_iter(DELIBERATE.iter().map(|(row, _)| row).filter(|row| !tally.met.contains(*row)));
    assert!(outdated.is_empty(), "these differences were not met: {outdated:?}");
}
