//! Which group members have a connection, for `group.evict.on.disconnect`.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;

/// A connection that has spoken for more forgets the oldest, which is left to its session timeout.
const MAX_PER_CONNECTION: usize = 256;

/// A group's id and a member's.
type Member = (String, String);

/// The members that one connection has spoken for.
#[derive(Default)]
pub struct Spoken(Mutex<VecDeque<Member>>);

/// How many connections each member has.
#[derive(Default)]
pub struct Presence(Mutex<HashMap<Member, usize>>);

impl Presence {
    pub fn enter(&self, spoken: &Spoken, group: &str, member: &str) {
        let mut spoken = spoken.0.lock();
        if spoken.iter().any(|known| (&*known.0, &*known.1) == (group, member)) {
            return;
        }
        let member = (group.to_owned(), member.to_owned());
        *self.0.lock().entry(member.clone()).or_default() += 1;
        spoken.push_front(member);
        let kept = spoken.len().min(MAX_PER_CONNECTION);
        spoken.drain(kept..).for_each(|oldest| _ = self.was_last(&oldest));
    }

    /// Returns the members that have no other connection.
    pub fn leave(&self, spoken: &Spoken) -> Vec<Member> {
        spoken.0.lock().drain(..).filter(|member| self.was_last(member)).collect()
    }

    fn was_last(&self, member: &Member) -> bool {
        let mut counts = self.0.lock();
        let left = counts.remove(member).unwrap_or(1) - 1;
        counts.extend((left > 0).then(|| (member.clone(), left)));
        left == 0
    }
}
