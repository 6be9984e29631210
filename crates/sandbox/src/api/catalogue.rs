//! Entitlements and products, under the opaque ids that v2 uses for them.

use serde_json::{Value, json};

use super::Permission;
use super::call::{Answer, Call, ok};
use super::error::ApiError;
use super::page::Item;
use crate::{Interval, Product, Store};

/// The catalogue predates every history.
const CREATED_AT_MS: i64 = 1_600_000_000_000;

pub(super) fn list_entitlements(call: &mut Call) -> Answer {
    let with_products = expands_products(call, "items.product")?;
    call.page(call.world.config().catalogue.entitlements().map(|key| entitlement(call, key, with_products)))
}

pub(super) fn get_entitlement(call: &mut Call) -> Answer {
    let with_products = expands_products(call, "product")?;
    ok(entitlement(call, lookup_key(call, &call.request.id)?, with_products).1)
}

pub(super) fn list_entitlement_products(call: &mut Call) -> Answer {
    call.page(products_granting(call, lookup_key(call, &call.request.id)?))
}

pub(super) fn list_products(call: &mut Call) -> Answer {
    let app = call.request.param("app_id");
    call.page(products(call, |_, store| app.is_none() || app == store.app_id()))
}

pub(super) fn get_product(call: &mut Call) -> Answer {
    let found = products(call, |product, store| product_id(product, store) == call.request.id).next();
    ok(found.ok_or(ApiError::Missing("product"))?.1)
}

pub(super) fn entitlement_id(lookup_key: &str) -> String {
    opaque_id("entl", lookup_key)
}

pub(super) fn lookup_key<'a>(call: &'a Call, id: &str) -> Result<&'a str, ApiError> {
    let mut keys = call.world.config().catalogue.entitlements();
    keys.find(|key| entitlement_id(key) == id).ok_or(ApiError::Missing("entitlement"))
}

/// RevenueCat has a product for each app that sells it.
pub(super) fn product_id(product: &Product, store: Store) -> String {
    opaque_id("prod", &format!("{store}/{}", product.id))
}

pub(super) fn entitlement(call: &Call, key: &str, with_products: bool) -> Item {
    let id = entitlement_id(key);
    let mut object = json!({
        "object": "entitlement",
        "project_id": call.config.project_id,
        "id": id,
        "lookup_key": key,
        "state": "active",
        "display_name": key,
        "created_at": CREATED_AT_MS,
    });
    if with_products {
        object["products"] = call.embedded(&format!("/entitlements/{id}/products"), products_granting(call, key));
    }
    (id, object)
}

pub(super) fn product(product: &Product, store: Store) -> Value {
    let subscription = product.subscription.as_ref().map(|terms| {
        let (duration, trial) = (iso_duration(terms.period), terms.trial.map(iso_duration));
        json!({ "duration": duration, "grace_period_duration": null, "trial_duration": trial })
    });
    json!({
        "object": "product",
        "id": product_id(product, store),
        "store_identifier": product.id_in(store),
        "type": match subscription {
            Some(_) => "subscription",
            None if product.consumable => "consumable",
            None => "non_consumable",
        },
        "one_time": subscription.is_none().then(|| json!({ "is_consumable": product.consumable })),
        "subscription": subscription,
        "created_at": CREATED_AT_MS,
        "app_id": store.app_id(),
        "display_name": product.id,
    })
}

fn expands_products(call: &Call, field: &str) -> Result<bool, ApiError> {
    let expands = call.request.expands(field)?;
    if expands {
        call.require(Permission::ReadProducts)?;
    }
    Ok(expands)
}

fn products_granting(call: &Call, key: &str) -> impl Iterator<Item = Item> {
    products(call, move |product, _| product.entitlements.iter().any(|granted| granted == key))
}

fn products(call: &Call, wanted: impl Fn(&Product, Store) -> bool) -> impl Iterator<Item = Item> {
    let listed = call.world.config().catalogue.products();
    let commitment_plans = listed.iter().filter_map(|yearly| Some((yearly.commitment_plan()?.into(), Store::AppStore)));
    itertools::iproduct!(listed.iter().cloned(), Store::SELLING)
        .chain(commitment_plans)
        .filter(move |(sold, store)| wanted(sold, *store))
        .map(|(sold, store)| (product_id(&sold, store), product(&sold, store)))
}

fn iso_duration(length: Interval) -> String {
    let day = Interval::days(1).as_millis();
    match (length.as_millis() / day, length.as_millis() % day) {
        (365, 0) => "P1Y".into(),
        (days, 0) if days % 30 == 0 => format!("P{}M", days / 30),
        (7, 0) => "P1W".into(),
        (days, 0) => format!("P{days}D"),
        _ => format!("PT{}S", length.as_millis() / 1000),
    }
}

/// From the name alone (FNV-1a), so that all worlds with one catalogue agree, whatever their seeds.
fn opaque_id(prefix: &str, name: &str) -> String {
    let hash = name
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{prefix}{hash:016x}")
}
