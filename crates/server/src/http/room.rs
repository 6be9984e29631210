//! A bound that is kept by turning out those who are in, so that whoever fills it cannot shut others out.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) struct Room {
    capacity: usize,
    occupants: Mutex<Occupants>,
}

#[derive(Default)]
struct Occupants {
    arrivals: u64,
    used: usize,
    by_rank: BTreeMap<Rank, CancellationToken>,
}

/// The largest go first, and of those the oldest.
type Rank = (Reverse<usize>, u64);

/// Dropping it leaves the room.
pub(crate) struct Place {
    room: Arc<Room>,
    rank: Rank,
    pub evicted: CancellationToken,
}

impl Room {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, occupants: Mutex::default() })
    }

    /// The place has no size yet.
    pub fn enter(self: &Arc<Self>) -> Place {
        let (mut occupants, evicted) = (self.occupants.lock(), CancellationToken::new());
        occupants.arrivals += 1;
        let rank = (Reverse(0), occupants.arrivals);
        occupants.by_rank.insert(rank, evicted.clone());
        Place { room: self.clone(), rank, evicted }
    }
}

impl Occupants {
    fn remove(&mut self, rank: Rank) -> Option<CancellationToken> {
        self.by_rank.remove(&rank).inspect(|_| self.used -= rank.0.0)
    }
}

impl Place {
    /// Returns whether anyone was evicted for it, which may be this place itself.
    pub fn resize(&mut self, size: usize) -> bool {
        let mut occupants = self.room.occupants.lock();
        let Some(token) = occupants.remove(self.rank) else { return false };
        self.rank.0 = Reverse(size);
        occupants.used += size;
        occupants.by_rank.insert(self.rank, token);
        let is_full = occupants.used > self.room.capacity;
        while occupants.used > self.room.capacity
            && let Some(&first) = occupants.by_rank.keys().next()
        {
            occupants.remove(first).inspect(CancellationToken::cancel);
        }
        is_full
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.room.occupants.lock().remove(self.rank);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_and_then_the_oldest_make_way() {
        let room = Room::new(10);
        let mut places: [_; 4] = std::array::from_fn(|_| room.enter());
        let evictions: Vec<_> = places.iter_mut().zip([1, 4, 4, 3]).map(|(place, size)| place.resize(size)).collect();
        assert_eq!(evictions, [false, false, false, true]);
        assert_eq!(places.each_ref().map(|place| place.evicted.is_cancelled()), [false, true, false, false]);
        drop(places);
        assert!(!room.enter().resize(10));
    }
}
