//! Random lifecycles from the sandbox, compared with its truth. The seed also sets which reading of RevenueCat's
//! documents the sandbox plays. `SIMULATION_PEOPLE`, `SIMULATION_SEED` and `SIMULATION_WORLDS` make a run larger or
//! different, and `SIMULATION_STORIES=1` prints the whole history behind each wrong answer.

mod binary;
mod compare;
mod fault_run;
mod plans;
mod story;
mod timeline;
mod worlds;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}
