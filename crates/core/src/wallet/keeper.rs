//! Who makes a transaction: we do for the currencies in the settings, and RevenueCat does for its own.

use std::collections::BTreeMap;

use crate::{Currency, Environment};

const LONGEST_REVENUECAT_CODE: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Keeper {
    Here,
    RevenueCat,
}

/// Why nobody can make it. Each names a currency that is not kept here.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoKeeper<'a> {
    Unknown(&'a str),
    /// The two could not change together, or not at all.
    Mixed(&'a str),
    /// RevenueCat has one balance for both environments.
    Sandbox,
}

impl Keeper {
    pub fn of<'a>(
        codes: &[&'a str],
        environment: Environment,
        kept_here: &BTreeMap<String, Currency>,
        can_call_revenuecat: bool,
    ) -> Result<Self, NoKeeper<'a>> {
        let elsewhere: Vec<&str> = codes.iter().copied().filter(|&code| !kept_here.contains_key(code)).collect();
        let could_be_theirs = |code: &str| {
            can_call_revenuecat
                && (1..=LONGEST_REVENUECAT_CODE).contains(&code.len())
                && code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        match elsewhere.iter().find(|code| !could_be_theirs(code)) {
            _ if elsewhere.is_empty() => Ok(Self::Here),
            Some(code) => Err(NoKeeper::Unknown(code)),
            None if elsewhere.len() < codes.len() => Err(NoKeeper::Mixed(elsewhere[0])),
            None if environment == Environment::Sandbox => Err(NoKeeper::Sandbox),
            None => Ok(Self::RevenueCat),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Environment::{Production, Sandbox};
    use super::*;

    #[test]
    fn a_transaction_has_one_keeper_or_none() {
        let cases: [(&[&str], _, _, _); 6] = [
            (&["credits"], Sandbox, false, Ok(Keeper::Here)),
            (&["GLD", "SLV"], Production, true, Ok(Keeper::RevenueCat)),
            (&["GLD"], Production, false, Err(NoKeeper::Unknown("GLD"))),
            (&["GLD", "gold bars"], Production, true, Err(NoKeeper::Unknown("gold bars"))),
            (&["credits", "GLD"], Production, true, Err(NoKeeper::Mixed("GLD"))),
            (&["GLD"], Sandbox, true, Err(NoKeeper::Sandbox)),
        ];
        let kept_here = [("credits".into(), Currency::default())].into();
        for (codes, environment, has_key, keeper) in cases {
            assert_eq!(Keeper::of(codes, environment, &kept_here, has_key), keeper, "{codes:?}");
        }
    }
}
