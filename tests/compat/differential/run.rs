//! One telling of a story to both brokers, step by step.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::Value;

use super::compare::{KAFKA, Masks, OTTLA, OWN_NAMES, errors};
use super::deliberate::NEVER_ANSWERED;
use super::mutate::Mutator;
use super::schema::Api;
use super::side::{ADMIN, Asked, NOBODY, OBSERVER, STRANGER, Side, WAITS};
use super::tally::{Exchange, Tally};
use crate::support::PATIENCE;
use crate::support::batches::now_ms;
use crate::support::wire::Connection;

/// A spoilt request may start a rebalance that nobody finishes, and Kafka never answers some. The run ends there.
const PATIENCE_WHEN_SPOILT: Duration = Duration::from_secs(3);

static RUNS: AtomicU64 = AtomicU64::new(0);

pub type Versions = BTreeMap<String, RangeInclusive<i16>>;

#[derive(Clone, Copy, Debug)]
pub enum Telling {
    /// As it is written, with each request this many versions below its newest.
    Plain(u64),
    /// With seeded versions, and before many a request a spoilt copy, or the same from a user without the right.
    Spoilt(u64),
}

pub struct Run<'a> {
    sides: &'a mut [Side; 2],
    tally: &'a Mutex<Tally>,
    offered: &'a Versions,
    telling: Telling,
    prefix: String,
    masks: Masks,
    mutator: Mutator,
    versions: BTreeMap<String, i16>,
    /// The brokers' states may differ, so the rest would compare nothing.
    is_over: bool,
    history: String,
    /// For records: well before the brokers' clocks, so that it is not masked.
    pub time_ms: i64,
}

/// A request that both brokers hold on a connection of its own.
pub struct Pending {
    api: &'static Api,
    version: i16,
    who: &'static str,
    request: Value,
    spoilt: Option<String>,
    connections: [Connection; 2],
}

impl<'a> Run<'a> {
    pub fn new(
        sides: &'a mut [Side; 2],
        tally: &'a Mutex<Tally>,
        offered: &'a Versions,
        story: usize,
        telling: Telling,
    ) -> Run<'a> {
        let (prefix, Telling::Plain(seed) | Telling::Spoilt(seed)) =
            (format!("{OWN_NAMES}{}-", RUNS.fetch_add(1, Ordering::Relaxed)), telling);
        let (masks, mut mutator) = (Masks::new(&prefix, now_ms()), Mutator::new(seed << 8 | story as u64, &prefix));
        let mut choose = |range: &RangeInclusive<i16>| match telling {
            Telling::Plain(below) => range.end() - (below % range.len() as u64) as i16,
            Telling::Spoilt(_) if mutator.rng.bool() => *range.end(),
            Telling::Spoilt(_) => mutator.rng.i16(range.clone()),
        };
        let versions = offered.iter().map(|(name, range)| (name.clone(), choose(range))).collect();
        Run {
            sides,
            tally,
            offered,
            telling,
            prefix,
            masks,
            mutator,
            versions,
            is_over: false,
            history: format!("{telling:?}"),
            time_ms: now_ms() - 600_000,
        }
    }

    /// A name that no other run has.
    pub fn name(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub fn version(&self, api: &str) -> i16 {
        self.versions[api]
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.telling, Telling::Plain(_))
    }

    /// Returns Kafka's answer, with names for its ids.
    #[track_caller]
    pub fn ask(&mut self, api: &str, template: Value) -> Value {
        let is_spoilt = !self.is_plain() && self.mutator.rng.u8(..3) == 0;
        let wrong = if is_spoilt { self.ask_wrongly(api, &template) } else { None };
        let right = self.begin(api, template);
        let right = self.receive(right);
        let is_refused = right.as_ref().is_some_and(|it| !errors(&it.answers[KAFKA]).is_empty());
        self.judge(wrong.map(|it| Exchange { has_two_faults: is_refused, ..it }));
        self.judge(right)
    }

    #[track_caller]
    fn ask_wrongly(&mut self, api: &str, template: &Value) -> Option<Exchange> {
        let (version, rng) = (self.version(api), &mut self.mutator.rng);
        let (who, api) = (*[OBSERVER, STRANGER].get(rng.usize(..12)).unwrap_or(&ADMIN), self.sides[KAFKA].api(api));
        let mut request = api.request.complete(template, version);
        let spoilt = if who == ADMIN { self.mutator.spoil(&api.request, version, &mut request) } else { None };
        let pending = self.send(who, api, version, request, spoilt);
        self.receive(pending)
    }

    /// For what is set up on the way, and for what must not be spoilt because it would outlast the run.
    #[track_caller]
    pub fn ask_exactly(&mut self, api: &str, version: i16, template: Value) -> Value {
        self.ask_as(ADMIN, api, version, template)
    }

    #[track_caller]
    pub fn ask_as(&mut self, who: &'static str, api: &str, version: i16, template: Value) -> Value {
        let api = self.sides[KAFKA].api(api);
        let pending = self.send(who, api, version, api.request.complete(&template, version), None);
        self.finish(pending)
    }

    /// The next request of one who has not logged in is the first on its connection.
    pub fn reconnect(&mut self) {
        self.sides.iter_mut().for_each(|side| side.disconnect(NOBODY));
    }

    /// By itself, for a request whose answer waits for later ones.
    pub fn begin(&mut self, api: &str, template: Value) -> Option<Pending> {
        let (version, api) = (self.version(api), self.sides[KAFKA].api(api));
        self.send(ADMIN, api, version, api.request.complete(&template, version), None)
    }

    fn send(
        &mut self,
        who: &'static str,
        api: &'static Api,
        version: i16,
        request: Value,
        spoilt: Option<String>,
    ) -> Option<Pending> {
        let send = |side: usize| self.sides[side].send(who, api, version, &self.masks.for_broker(side, &request));
        let connections = (!self.is_over).then(|| [KAFKA, OTTLA].map(send))?;
        Some(Pending { api, version, who, request, spoilt, connections })
    }

    fn patience(&self) -> Duration {
        if self.is_plain() { PATIENCE } else { PATIENCE_WHEN_SPOILT }
    }

    #[track_caller]
    pub fn finish(&mut self, pending: Option<Pending>) -> Value {
        let exchange = self.receive(pending);
        self.judge(exchange)
    }

    #[track_caller]
    fn receive(&mut self, pending: Option<Pending>) -> Option<Exchange> {
        let Pending { api, version, who, request, spoilt, connections } = pending.filter(|_| !self.is_over)?;
        let may_wait = ["JoinGroup", "SyncGroup", "EndTxn", "InitProducerId"].contains(&api.name.as_str());
        let may_wait = may_wait || (NEVER_ANSWERED.contains(&api.name.as_str()) && (spoilt.is_some() || who != ADMIN));
        let (patience, mut answers) = (if may_wait { self.patience() } else { PATIENCE }, Vec::new());
        for (side, connection) in connections.into_iter().enumerate() {
            // The second has had as long as the first by now.
            let patience = if answers == [WAITS] { patience / 3 } else { patience };
            let asked = Asked { api, version, request: &self.masks.for_broker(side, &request), patience };
            let (answer, is_settled) = self.sides[side].finish(who, connection, asked, &self.prefix);
            self.is_over |= !is_settled || answer == WAITS;
            answers.push(answer);
        }
        let answers: [Value; 2] = answers.try_into().unwrap();
        let (api, step, mismatches) = (&api.name, Location::caller(), self.masks.compare(answers.each_ref()));
        let exchange = Exchange {
            api,
            version,
            who,
            request,
            spoilt,
            has_two_faults: false,
            history: self.history.clone(),
            answers,
            mismatches,
            step,
        };
        self.is_over |= exchange.parts_ways();
        if exchange.spoilt.is_some() && !exchange.is_read_only() {
            self.history += &format!("\n    after {:?} for {exchange}", errors(&exchange.answers[KAFKA]));
        }
        Some(exchange)
    }

    fn judge(&mut self, exchange: Option<Exchange>) -> Value {
        let Some(exchange) = exchange else { return Value::Null };
        self.is_over |= !self.tally.lock().add(&exchange) && !self.is_plain();
        self.masks.named(KAFKA, &exchange.answers[KAFKA])
    }

    /// Waits, on each broker, for what it does in the background or for a pending request to arrive.
    pub fn until(&mut self, api: &str, template: Value, is_so: impl Fn(&Value) -> bool) {
        for side in [KAFKA, OTTLA] {
            let (version, request, limit) =
                (*self.offered[api].end(), self.masks.for_broker(side, &template), self.patience());
            self.is_over = self.is_over || !self.sides[side].until(api, version, &request, limit, &is_so);
        }
    }

    /// Returns whether the story was told to its end.
    pub fn end(self) -> bool {
        self.sides.iter_mut().for_each(|side| side.clean_up(&self.prefix));
        !self.is_over
    }
}
