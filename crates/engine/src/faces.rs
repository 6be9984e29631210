//! The engine itself takes events in, applies them and holds the settings. Each other folder has a face of its own.

use std::ops::Deref;

use crate::Engine;

macro_rules! faces {
    ($($(#[$doc:meta])* $method:ident -> $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        pub struct $name<'a>(&'a Engine);

        impl Engine {
            $(#[$doc])*
            pub fn $method(&self) -> $name<'_> {
                $name(self)
            }
        }

        impl Deref for $name<'_> {
            type Target = Engine;

            fn deref(&self) -> &Engine {
                self.0
            }
        }
    )*};
}

faces! {
    /// Spends, grants and opening balances.
    wallets -> Wallets;
    /// Cases, contacts and messages.
    recovery -> Recovery;
    /// Answers that change nothing.
    queries -> Queries;
    /// Work that falls due.
    jobs -> Jobs;
    /// Settings, alerts, erasure and `rebuild`.
    upkeep -> Upkeep;
}
