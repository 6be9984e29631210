//! Finds temporary grants, which show only among a customer's active entitlements.

use std::collections::{BTreeMap, HashSet};

use steadycat_core::{API_LAG, LONGEST_TEMPORARY_GRANT, Time, Urgency};
use steadycat_revenuecat::api::Listing;
use steadycat_revenuecat::objects::{ActiveEntitlement, Entitlement};

use crate::read::if_offered;
use crate::{ReadBack, Result};

impl ReadBack {
    /// Those of `active` that no listed purchase gives, by lookup key, with their ends. `given` holds RevenueCat's ids
    /// of the entitlements that purchases give, in either environment, since `active` mixes both.
    pub(crate) async fn temporary_grants(
        &self,
        active: Vec<ActiveEntitlement>,
        given: &HashSet<String>,
        read_at: Time,
    ) -> Result<BTreeMap<String, Time>> {
        let latest_end = read_at + LONGEST_TEMPORARY_GRANT + API_LAG;
        let unexplained = active.into_iter().filter(|active| !given.contains(&active.entitlement_id));
        let ends = unexplained.map(|it| (it.entitlement_id, it.expires_at.map_or(latest_end, Time::from_millis)));
        let ends: BTreeMap<_, _> = ends.filter(|&(_, end)| read_at < end && end <= latest_end).collect();
        if ends.is_empty() {
            return Ok(ends);
        }
        let catalogue = if_offered(self.list::<Entitlement>(Listing::Entitlements, Urgency::Caller).await.map(Some))?;
        if catalogue.is_none() {
            tracing::warn!(
                "a temporary grant gives no access, since the key may not read entitlements; see `steadycat doctor`"
            );
        }
        let entitlements = catalogue.into_iter().flat_map(|listed| listed.items);
        Ok(entitlements.filter_map(|it| Some((it.lookup_key, *ends.get(&it.id?)?))).collect())
    }
}
