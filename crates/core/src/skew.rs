//! Whether our clock is wrong, going by the dates on another's answers.

/// Such a date is cut to the second, and takes time to arrive.
const NOISE_MS: i64 = 2_500;
/// A clock that is further off than this is wrong.
pub const TOLERATED_SKEW_MS: i64 = 30_000;

/// What the answers so far have shown.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct SkewEstimate {
    /// Our time at the first of the latest answers that agree, and how far theirs was ahead.
    first: Option<(i64, i64)>,
    correction_ms: i64,
}

impl SkewEstimate {
    /// What to add to our clock.
    pub fn correction_ms(&self) -> i64 {
        self.correction_ms
    }

    /// It takes two answers some seconds apart that agree. One may be from a cache, or from a sandbox whose clock stands
    /// still.
    pub fn observe(&mut self, ours_ms: i64, theirs_ms: i64) {
        let offset = theirs_ms - ours_ms;
        match self.first {
            Some((since, first)) if (offset - first).abs() <= NOISE_MS => {
                if self.correction_ms == 0 && ours_ms - since > 2 * NOISE_MS && offset.abs() > TOLERATED_SKEW_MS {
                    self.correction_ms = first.max(offset);
                }
            }
            _ => *self = Self { first: Some((ours_ms, offset)), correction_ms: 0 },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each answer is our time and theirs, in seconds.
    fn check(answers: &[(i64, i64)], correction_seconds: i64) {
        let mut estimate = SkewEstimate::default();
        answers.iter().for_each(|(ours, theirs)| estimate.observe(ours * 1000, theirs * 1000));
        assert_eq!(estimate.correction_ms(), correction_seconds * 1000, "{answers:?}");
    }

    #[test]
    fn only_a_running_clock_that_is_far_from_ours_corrects_it() {
        check(&[(100, 40), (110, 50)], -60);
        check(&[(100, 86_500), (110, 86_511), (900, 87_300)], 86_401);
        check(&[(100, 40)], 0);
        check(&[(100, 40), (101, 41)], 0);
        check(&[(100, 80), (110, 90)], 0);
        check(&(100..200).map(|ours| (ours, 0)).collect::<Vec<_>>(), 0);
        // Our clock has been put right.
        check(&[(100, 40), (110, 50), (60, 60)], 0);
    }
}
