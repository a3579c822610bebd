//! At most one timer for each key, in a heap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use jiff::Timestamp;

pub struct Timers<K> {
    times: BTreeMap<K, Timestamp>,
    /// An entry that `times` no longer agrees with is dropped when it comes to the top.
    heap: BinaryHeap<Reverse<(Timestamp, K)>>,
}

impl<K: Ord> Default for Timers<K> {
    fn default() -> Self {
        Self {
            times: BTreeMap::new(),
            heap: BinaryHeap::new(),
        }
    }
}

impl<K: Ord + Clone> Timers<K> {
    /// Replaces the key's timer, if it has one.
    pub fn set(&mut self, key: K, time: Timestamp) {
        if self.times.insert(key.clone(), time) != Some(time) {
            self.heap.push(Reverse((time, key)));
        }
        self.drop_outdated();
    }

    pub fn cancel(&mut self, key: &K) {
        self.times.remove(key);
        self.drop_outdated();
    }

    pub fn is_set(&self, key: &K) -> bool {
        self.times.contains_key(key)
    }

    pub fn earliest(&self) -> Option<Timestamp> {
        self.heap.peek().map(|Reverse((time, _))| *time)
    }

    /// Removes every timer that is due.
    pub fn expire(&mut self, now: Timestamp) {
        while let Some(Reverse((time, key))) = self.heap.peek()
            && *time <= now
        {
            self.times.remove(key);
            self.drop_outdated();
        }
    }

    fn drop_outdated(&mut self) {
        while let Some(Reverse((time, key))) = self.heap.peek()
            && self.times.get(key) != Some(time)
        {
            self.heap.pop();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn only_the_latest_setting_of_a_timer_counts() {
        let mut timers = Timers::default();
        timers.set("first", at(1));
        timers.set("moved", at(2));
        timers.set("cancelled", at(3));
        timers.set("moved", at(9));
        timers.cancel(&"cancelled");
        assert_eq!(timers.earliest(), Some(at(1)));

        timers.expire(at(5));
        assert!(!timers.is_set(&"first"));
        assert!(timers.is_set(&"moved"));
        assert_eq!(timers.earliest(), Some(at(9)));

        timers.expire(at(9));
        assert_eq!(timers.earliest(), None);
    }
}
