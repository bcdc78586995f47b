//! Byte-rate quotas, on each broker. As in Kafka, a client over its quota is answered at once and told how long to
//! wait, and nothing more of it is served until then.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::metadata::{Image, QuotaEntity, Traffic, Who};
use crate::security::Principal;

/// Clients choose their ids. Past this many busy ones, the rest share a bucket.
const MAX_BUCKETS: usize = 100_000;
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quota {
    bucket: u64,
    bytes_per_second: u64,
}

#[derive(Default)]
struct Buckets {
    /// When each will have paid for all that it has moved.
    paid_at: HashMap<u64, Instant>,
    next_sweep: Option<Instant>,
}

pub struct Throttles {
    /// How far ahead of its quota a client may get.
    burst: Duration,
    hasher: RandomState,
    buckets: Mutex<Buckets>,
}

impl Throttles {
    pub fn new(burst: Duration) -> Throttles {
        Throttles { burst, hasher: RandomState::new(), buckets: Mutex::default() }
    }

    /// The most specific quota, in Kafka's order: the user counts before the client id.
    pub fn find(&self, image: &Image, principal: &Principal, client_id: &str, traffic: Traffic) -> Option<Quota> {
        if image.quotas().is_empty() {
            return None;
        }
        let [users, ids] =
            [principal.user().clone(), client_id.into()].map(|it| [Who::Named(it), Who::Default, Who::All]);
        users.iter().flat_map(|user| ids.iter().map(move |id| (user, id))).find_map(|(user, id)| {
            let entity = QuotaEntity { user: user.clone(), client_id: id.clone() };
            let bytes_per_second = *image.quotas().get(&(entity, traffic))?;
            let sharers = ((*user != Who::All).then(|| principal.user()), (*id != Who::All).then_some(client_id));
            // A changed quota starts afresh.
            Some(Quota { bucket: self.hasher.hash_one((sharers, traffic, bytes_per_second)), bytes_per_second })
        })
    }

    /// Returns how long the client must now wait.
    pub fn charge(&self, quota: Quota, bytes: usize, now: Instant) -> Duration {
        let Buckets { paid_at, next_sweep } = &mut *self.buckets.lock();
        if *next_sweep <= Some(now) {
            paid_at.retain(|_, time| *time > now);
            *next_sweep = Some(now + SWEEP_INTERVAL);
        }
        let has_room = paid_at.len() < MAX_BUCKETS || paid_at.contains_key(&quota.bucket);
        let paid_at = paid_at.entry(if has_room { quota.bucket } else { 0 }).or_insert(now);
        let owed =
            paid_at.duration_since(now) + Duration::from_secs_f64(bytes as f64 / quota.bytes_per_second.max(1) as f64);
        *paid_at = now + owed.min(MAX_PAUSE);
        paid_at.duration_since(now + self.burst)
    }

    /// More than this would never fit in the quota.
    pub fn max_bytes(&self, quota: Quota) -> usize {
        quota.bytes_per_second.saturating_mul(self.burst.as_secs()) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::Record;

    #[test]
    fn a_client_that_obeys_gets_its_burst_and_then_its_rate() {
        let (throttles, start) = (Throttles::new(Duration::from_secs(10)), Instant::now());
        let (quota, mut now) = (Quota { bucket: 1, bytes_per_second: 1000 }, start);
        (0..120).for_each(|_| now += throttles.charge(quota, 250, now));
        assert_eq!(now - start, Duration::from_secs(20));
        assert_eq!(throttles.charge(Quota { bucket: 2, ..quota }, 10_000, now), Duration::ZERO);
        // Silence earns no more than the burst, and is forgotten.
        assert_eq!(throttles.charge(quota, 11_000, now + Duration::from_secs(3600)), Duration::from_secs(1));
        assert_eq!(throttles.buckets.lock().paid_at.len(), 1);
    }

    #[test]
    fn the_most_specific_quota_holds_and_says_who_shares_it() {
        let (throttles, mut image) = (Throttles::new(Duration::ZERO), Image::default());
        let whos = |name: &str| [Who::All, Who::Default, Who::Named(name.into())];
        let entities = whos("u")
            .into_iter()
            .flat_map(|user| whos("c").map(|id| QuotaEntity { user: user.clone(), client_id: id }));
        for (rate, entity) in (0..).zip(entities).skip(1) {
            image.apply(&Record::SetQuota(entity.clone(), Traffic::Fetch, Some(rate)));
            let find = |user, id| throttles.find(&image, &Principal::new(user), id, Traffic::Fetch);
            assert_eq!(find("u", "c").unwrap().bytes_per_second, rate);
            assert_eq!(find("v", "c") == find("u", "c"), entity.user == Who::All);
            assert_eq!(find("u", "d") == find("u", "c"), entity.client_id == Who::All);
            assert_eq!(throttles.find(&image, &Principal::new("u"), "c", Traffic::Produce), None);
        }
    }
}
