//! Throwaway databases, server processes and webhook bodies, for tests and benchmarks.

mod cluster;
mod database;
mod pooler;
mod process;
mod webhook;

pub use cluster::Cluster;
pub use database::TestDatabase;
pub use pooler::Pooler;
pub use process::{ADMIN_KEY, API_KEY, SIGNING_SECRET, ServerProcess, now_ms, peak_megabytes, steadycat};
pub use webhook::{DAY_MS, Webhook};

/// Makes two tests of each function that takes a [`TestDatabase`]: one on SQLite, and an ignored one on PostgreSQL.
#[macro_export]
macro_rules! on_both_databases {
    (async $($name:ident),+ $(,)?) => {
        $crate::on_both_databases!(@make [tokio::test] [async] [.await] $($name)+);
    };
    ($($name:ident),+ $(,)?) => {
        $crate::on_both_databases!(@make [test] [] [] $($name)+);
    };
    (@make $test:tt $async:tt $await:tt $($name:ident)+) => {
        $($crate::on_both_databases!(@one $test $async $await $name);)+
    };
    (@one [$test:meta] [$($async:tt)?] [$($await:tt)*] $name:ident) => {
        mod $name {
            #[$test]
            $($async)? fn sqlite() {
                super::$name(&$crate::TestDatabase::sqlite()) $($await)*;
            }

            #[$test]
            #[ignore = "needs PostgreSQL"]
            $($async)? fn postgres() {
                super::$name(&$crate::TestDatabase::postgres()) $($await)*;
            }
        }
    };
}
