//! Counters and histograms that take no lock, and Prometheus's text format.

use std::fmt::{Display, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// The upper bounds of a histogram's buckets.
const BOUNDS_US: [u64; 12] = [50, 100, 250, 500, 1000, 2500, 10_000, 25_000, 100_000, 500_000, 2_500_000, 10_000_000];
/// Above Kafka's API keys.
const KEYS: usize = 100;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub struct Histogram {
    buckets: [Counter; BOUNDS_US.len() + 1],
    sum_us: Counter,
}

impl Histogram {
    pub fn observe(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.buckets[BOUNDS_US.partition_point(|bound| *bound < micros)].add(1);
        self.sum_us.add(micros as usize);
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().map(Counter::get).sum()
    }
}

/// What a node counts of its clients.
pub struct Metrics {
    requests: [Histogram; KEYS],
    pub produced_bytes: Counter,
    pub fetched_bytes: Counter,
    pub opened_connections: Counter,
    pub closed_connections: Counter,
}

impl Default for Metrics {
    fn default() -> Metrics {
        let (produced_bytes, fetched_bytes, opened_connections, closed_connections) = Default::default();
        let requests = std::array::from_fn(|_| Histogram::default());
        Metrics { requests, produced_bytes, fetched_bytes, opened_connections, closed_connections }
    }
}

impl Metrics {
    /// Ottla's own requests are not counted.
    pub fn observe_request(&self, api_key: i16, time: Duration) {
        self.requests.get(api_key as usize).into_iter().for_each(|times| times.observe(time));
    }

    /// Each API key that has been served.
    pub fn requests(&self) -> impl Iterator<Item = (i16, &Histogram)> {
        (0..).zip(&self.requests).filter(|(_, times)| times.count() > 0)
    }
}

#[derive(Default)]
pub struct Exposition(pub String);

impl Exposition {
    /// Starts a metric. Its name gets the project's prefix.
    pub fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP ottla_{name} {help}\n# TYPE ottla_{name} {kind}");
    }

    pub fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels =
            Vec::from_iter(labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escaped(text)))).join(",");
        let _ = writeln!(
            self.0,
            "ottla_{name}{} {value}",
            if labels.is_empty() { labels } else { format!("{{{labels}}}") }
        );
    }

    /// A metric with one value. It is a counter if its name says so.
    pub fn single(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, if name.ends_with("_total") { "counter" } else { "gauge" }, help);
        self.sample(name, &[], value);
    }

    pub fn histogram(&mut self, name: &str, labels: &[(&str, &str)], histogram: &Histogram) {
        let (bounds, mut count) =
            (BOUNDS_US.iter().map(|us| (*us as f64 / 1e6).to_string()).chain(["+Inf".to_owned()]), 0);
        for (bound, bucket) in bounds.zip(&histogram.buckets) {
            count += bucket.get();
            self.sample(&format!("{name}_bucket"), &[labels, &[("le", &bound)]].concat(), count);
        }
        self.sample(&format!("{name}_sum"), labels, histogram.sum_us.get() as f64 / 1e6);
        self.sample(&format!("{name}_count"), labels, count);
    }
}
