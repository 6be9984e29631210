//! Another's clock, going by the dates on their answers.

/// Such a date is cut to the second, and takes time to arrive.
const NOISE_MS: i64 = 2_500;
/// A clock that is further off than this is wrong.
pub const TOLERATED_SKEW_MS: i64 = 30_000;

/// Our own times here are those of a steady clock, which starts anywhere and is never set.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct RemoteClock {
    /// Our time and theirs at the latest answer.
    latest: Option<(i64, i64)>,
    offset_ms: Option<i64>,
}

impl RemoteClock {
    /// What it shows at our time, if that is known.
    pub fn time_ms(&self, ours_ms: i64) -> Option<i64> {
        self.offset_ms.map(|offset| ours_ms + offset)
    }

    /// It takes two answers in a row that agree, between which their clock has moved. One may be from a cache, and a
    /// sandbox's clock may stand still.
    pub fn observe(&mut self, ours_ms: i64, theirs_ms: i64) {
        let offset = theirs_ms - ours_ms;
        let agrees = |other: i64| (offset - other).abs() <= NOISE_MS;
        let before = self.latest.replace((ours_ms, theirs_ms));
        let is_confirmed = before.is_some_and(|(ours, theirs)| theirs < theirs_ms && agrees(theirs - ours));
        if is_confirmed && !self.offset_ms.is_some_and(agrees) {
            self.offset_ms = Some(offset);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each answer is our time and theirs, in seconds.
    fn check(answers: &[(i64, i64)], offset_seconds: Option<i64>) {
        let mut clock = RemoteClock::default();
        answers.iter().for_each(|(ours, theirs)| clock.observe(ours * 1000, theirs * 1000));
        assert_eq!(clock.time_ms(0), offset_seconds.map(|seconds| seconds * 1000), "{answers:?}");
    }

    #[test]
    fn only_a_clock_that_is_seen_to_run_is_believed() {
        check(&[(100, 40)], None);
        check(&[(100, 40), (101, 41)], Some(-60));
        check(&[(100, 40), (101, 41), (900, 841)], Some(-60));
        check(&(100..200).map(|ours| (ours, 0)).collect::<Vec<_>>(), None);
        check(&[(100, 40), (101, 41), (102, 5000)], Some(-60));
        check(&[(100, 40), (101, 41), (102, 5000), (112, 5010)], Some(4898));
    }
}
