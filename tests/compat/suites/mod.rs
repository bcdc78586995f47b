//! The clients' own tests, unmodified, against Apache Kafka and against Ottla.
//!
//! For development, `OTTLA_SUITES_TESTS` keeps the tests whose `suite/name` contains one of its comma-separated
//! words, and `OTTLA_SUITES_PRODUCT` keeps `kafka` or `ottla`. The page is then left alone.

mod franz_go;
mod librdkafka;
mod report;
mod run;
mod suite;

use std::env;

use crate::support::process::Product;

#[test]
#[ignore = "needs Apache Kafka, Go and a C++ compiler"]
fn what_passes_against_kafka_passes_against_ottla() {
    let [words, only] = ["OTTLA_SUITES_TESTS", "OTTLA_SUITES_PRODUCT"].map(|name| env::var(name).ok());
    let mut suites = [librdkafka::suite("classic"), librdkafka::suite("consumer"), franz_go::suite()];
    if let Some(words) = &words {
        suites.iter_mut().for_each(|suite| suite.retain(|id| words.split(',').any(|word| id.contains(word))));
    }

    let is_wanted = |product: &Product| only.as_ref().is_none_or(|it| it.eq_ignore_ascii_case(&format!("{product:?}")));
    let [kafka, ottla] = run::all(&suites, [Product::Kafka, Product::Ottla].map(|it| Some(it).filter(is_wanted)));
    assert!(!kafka.is_empty() || !ottla.is_empty(), "nothing was selected");

    let text = report::text(&suites, &kafka, &ottla);
    println!("\n{text}");
    let problems = report::problems(&kafka, &ottla);
    assert!(problems.is_empty(), "see {}\n{}", run::OUTPUT, problems.join("\n"));
    if words.is_none() && only.is_none() {
        crate::page::write("results of the suites", &text);
    }
}
