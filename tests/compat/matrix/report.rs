//! The outcomes, as tables.

use super::clients::Client;
use super::feature::Feature;
use crate::support::process::Product::{self, Kafka, Ottla};

pub struct Cell {
    pub product: Product,
    pub nodes: usize,
    pub client: &'static Client,
    pub feature: Feature,
    pub failure: Option<String>,
}

impl Cell {
    pub fn is_wrong(&self) -> bool {
        if self.product == Kafka && self.client.refused_by_kafka.contains(&self.feature) {
            !self.failure.as_ref().is_some_and(|it| it.contains("SASL authentication error"))
        } else {
            self.failure.is_some()
        }
    }
}

pub struct Report {
    /// With the version that its driver gives.
    clients: Vec<(&'static Client, String)>,
    pub cells: Vec<Cell>,
}

fn row(first: &str, rest: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    rest.into_iter().fold(format!("| {first} |"), |row, cell| format!("{row} {} |", cell.as_ref())) + "\n"
}

fn head(first: &str, rest: &[&str]) -> String {
    row(first, rest) + &"|---".repeat(rest.len() + 1) + "|\n"
}

impl Report {
    pub fn new(clients: Vec<(&'static Client, String)>) -> Report {
        Report { clients, cells: Vec::new() }
    }

    pub fn assert_green(&self) {
        assert!(!self.cells.is_empty(), "nothing was chosen");
        let wrong = self.cells.iter().filter(|it| it.is_wrong()).map(|it| {
            let why = it.failure.as_deref().unwrap_or("Kafka no longer refuses it");
            format!("{:?} on {}, {}, {}: {why}\n", it.product, it.nodes, it.client.name, it.feature.name())
        });
        let wrong = String::from_iter(wrong);
        assert!(wrong.is_empty(), "\n{wrong}");
    }

    /// The passes on each deployment, of the cells that are `wanted`.
    fn counts(&self, version: &str, wanted: impl Fn(&Cell) -> bool) -> Vec<String> {
        let counts = [(Ottla, 1), (Kafka, 1), (Ottla, 3), (Kafka, 3)].map(|setup| {
            let cells = Vec::from_iter(self.cells.iter().filter(|it| (it.product, it.nodes) == setup && wanted(it)));
            format!("{} of {}", cells.iter().filter(|it| it.failure.is_none()).count(), cells.len())
        });
        [&[version.to_owned()][..], &counts].concat()
    }

    fn mark(&self, client: &Client, feature: Feature) -> &'static str {
        let cells = || self.cells.iter().filter(|it| it.client.name == client.name && it.feature == feature);
        let fails = |product| cells().any(|it| it.product == product && it.failure.is_some());
        match (fails(Ottla), fails(Kafka)) {
            _ if !client.has(feature) => "–",
            _ if cells().next().is_none() => "not run",
            (false, false) => "✓",
            (false, true) if client.refused_by_kafka.contains(&feature) => "Ottla only",
            (false, true) => "**Kafka fails**",
            (true, false) => "**Ottla fails**",
            (true, true) => "**both fail**",
        }
    }

    pub fn page(&self) -> String {
        let mut page = head(
            "Client",
            &["Version", "Ottla, one node", "Kafka, one node", "Ottla, three nodes", "Kafka, three nodes"],
        );
        for (client, version) in &self.clients {
            page += &row(client.name, self.counts(version, |it| it.client.name == client.name));
        }
        page += &row("All", self.counts("", |_| true));
        page += "\n✓ passes against both, on one node and on three; failover needs three. A dash is a feature that the client lacks.\n\n";
        page += &head("Feature", &Vec::from_iter(self.clients.iter().map(|(client, _)| client.name)));
        for feature in Feature::ALL {
            page += &row(&feature.title(), self.clients.iter().map(|(client, _)| self.mark(client, feature)));
        }
        page
    }
}
