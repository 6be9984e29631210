//! Seeded random lifecycles for many customers at once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::num::NonZeroU8;

use jiff::Timestamp;
use rand::RngExt;
use rand::seq::{IndexedRandom, IteratorRandom};
use strum::VariantArray;

use crate::chance::{Dice, Stream, interval_up_to};
use crate::{
    ANONYMOUS_PREFIX, Action, Catalogue, Chance, Decline, Environment, Interval, Order, Outage, ReplacementMode, Store,
    Target, Timing, World,
};

/// How many actions a person considers in one turn before doing nothing.
const TRIES_PER_TURN: usize = 4;
/// The longest that a person waits before an action that follows from their last.
const LONGEST_FOLLOW_UP: Interval = Interval::minutes(3);

#[derive(Debug, Clone)]
pub struct Population {
    pub people: usize,
    /// People arrive evenly over this long, and go on acting for as long as they are run.
    pub arrivals_over: Interval,
    /// The longest that a person waits between two actions.
    pub longest_pause: Interval,
    /// The share who start under an anonymous id and may log in later.
    pub anonymous: Chance,
    /// The share of purchases made in the sandbox environment.
    pub sandbox: Chance,
}

impl Population {
    pub fn of(people: usize) -> Self {
        Self {
            people,
            arrivals_over: Interval::days(90),
            longest_pause: Interval::days(30),
            anonymous: Chance::percent(40),
            sandbox: Chance::percent(10),
        }
    }
}

/// Takes every action but those that move the clock, whose effects come with time. User ids contain the seed.
#[derive(Debug, Clone)]
pub struct Lifecycles {
    population: Population,
    catalogue: Catalogue,
    dice: Dice,
    people: Vec<Person>,
    turns: BinaryHeap<Reverse<(Timestamp, usize)>>,
    taken: BTreeMap<&'static str, usize>,
}

#[derive(Debug, Clone)]
struct Person {
    /// The id that the app uses now.
    id: String,
    account: String,
    store: Store,
    arrived: bool,
    /// What they mean to do within minutes.
    follow_ups: Vec<Choice>,
}

type Choice = fn(&mut Lifecycles, usize) -> Option<Action>;

/// By weight. Most are impossible at most times, so the rarely possible weigh more than they happen.
const CHOICES: [(u32, Choice); 21] = [
    (14, |this, person| this.purchase(person)),
    (8, |_, _| Some(Action::Cancel(Target::LATEST))),
    (6, |_, _| Some(Action::Uncancel(Target::LATEST))),
    (8, |this, _| Some(Action::DeclineCard(this.decline()))),
    (8, |_, _| Some(Action::Recover(Target::LATEST))),
    (1, |_, _| Some(Action::Terminate(Target::LATEST))),
    (3, |_, _| Some(Action::Refund(Target::LATEST))),
    (6, |_, _| Some(Action::ReverseRefund(Target::LATEST))),
    (5, |this, _| Some(Action::Pause { length: this.days(7, 60), target: Target::LATEST })),
    (8, |_, _| Some(Action::Resume(Target::LATEST))),
    (2, |this, _| Some(Action::Extend { by: this.days(1, 14), target: Target::LATEST })),
    (10, |this, person| this.product_change(person)),
    (2, |_, _| Some(Action::RaisePrice(Target::LATEST))),
    (8, |_, _| Some(Action::Consent(Target::LATEST))),
    (2, |this, person| this.temporary_grant(person)),
    (2, |this, _| Some(Action::Grant { entitlement: this.entitlement()?, length: this.days(1, 45) })),
    (4, |this, _| Some(Action::Revoke { entitlement: this.entitlement()? })),
    (12, |this, person| this.login(person)),
    (3, |this, person| this.restore(person)),
    (1, |this, _| Some(Action::GrantCurrency { currency: this.currency()?, amount: this.dice.random_range(1..=50) })),
    (6, |this, _| Some(Action::SpendCurrency { currency: this.currency()?, amount: this.dice.random_range(1..=60) })),
];

impl Lifecycles {
    /// Uses the world's seed and catalogue. Arrivals start at the world's present.
    pub fn new(world: &World, population: Population) -> Self {
        let seed = world.config().seed;
        let mut dice = Stream::Lifecycles.dice(seed);
        let (mut people, mut turns) = (Vec::new(), BinaryHeap::new());
        for number in 0..population.people {
            let account = format!("user-{seed}-{number}");
            let anonymous = population.anonymous.happens(&mut dice);
            let id =
                if anonymous { format!("{ANONYMOUS_PREFIX}{:032x}", dice.random::<u128>()) } else { account.clone() };
            let store = Store::SELLING[dice.random_range(0..Store::SELLING.len())];
            people.push(Person { id, account, store, arrived: false, follow_ups: Vec::new() });
            let mut arrival = world.now() + interval_up_to(population.arrivals_over, &mut dice);
            // Left to chance, hardly any period would start so near midnight that the API puts it on another day.
            if world.config().readings.api_start_differs && dice.random_bool(0.1) {
                arrival = around_next_midnight(arrival, &mut dice);
            }
            turns.push(Reverse((arrival, number)));
        }
        Self { population, catalogue: world.config().catalogue.clone(), dice, people, turns, taken: BTreeMap::new() }
    }

    /// Lets everyone act while the world advances by `length`. Call it again to go on.
    pub fn run(&mut self, world: &mut World, length: Interval) {
        let end = world.now() + length;
        while let Some(&Reverse((time, person))) = self.turns.peek().filter(|Reverse((time, _))| *time < end) {
            self.turns.pop();
            world.advance_to(time);
            self.take_turn(world, person);
            // Some actions come in bursts, which is when the order of delivery matters most.
            let longest = if !self.people[person].follow_ups.is_empty() {
                LONGEST_FOLLOW_UP
            } else if self.dice.random_bool(0.15) {
                Interval::minutes(10)
            } else {
                self.population.longest_pause
            };
            self.turns.push(Reverse((time + Interval::seconds(1) + interval_up_to(longest, &mut self.dice), person)));
        }
        world.advance_to(end);
    }

    /// How often each action has been taken, by name.
    pub fn actions_taken(&self) -> &BTreeMap<&'static str, usize> {
        &self.taken
    }

    fn take_turn(&mut self, world: &mut World, person: usize) {
        if !std::mem::replace(&mut self.people[person].arrived, true) {
            let account = self.people[person].account.clone();
            for (name, value) in [("$email", format!("{account}@example.com")), ("$displayName", account)] {
                self.attempt(world, person, Action::SetAttribute { name: name.into(), value });
            }
            if self.purchase(person).is_some_and(|action| self.attempt(world, person, action)) {
                return;
            }
        }
        if let Some(choose) = self.people[person].follow_ups.pop() {
            (0..TRIES_PER_TURN).any(|_| choose(self, person).is_some_and(|action| self.attempt(world, person, action)));
            return;
        }
        for _ in 0..TRIES_PER_TURN {
            let (_, choose) = CHOICES.choose_weighted(&mut self.dice, |choice| choice.0).expect("weights are positive");
            if choose(self, person).is_some_and(|action| self.attempt(world, person, action)) {
                return;
            }
        }
    }

    /// The world is the judge of what is possible.
    fn attempt(&mut self, world: &mut World, person: usize, action: Action) -> bool {
        let possible = world.apply(&self.people[person].id, &action).is_ok();
        if possible {
            *self.taken.entry(action.name()).or_default() += 1;
            self.follow_up(person, action);
        }
        possible
    }

    fn follow_up(&mut self, person: usize, taken: Action) {
        let (person, dice) = (&mut self.people[person], &mut self.dice);
        match taken {
            Action::Login { to } => person.id = to,
            Action::Purchase(Order { incomplete: true, .. }) if dice.random_bool(0.5) => {
                person.follow_ups.push(|_, _| Some(Action::Recover(Target::LATEST)));
            }
            Action::ChangeProduct { .. } if person.follow_ups.is_empty() && dice.random_bool(0.25) => {
                person.follow_ups = vec![Self::product_change; dice.random_range(2..=4)];
            }
            _ => {}
        }
    }

    fn purchase(&mut self, person: usize) -> Option<Action> {
        let environment = self.environment();
        let dice = &mut self.dice;
        let products = self.catalogue.products();
        let product =
            products.choose_weighted(dice, |product| if product.subscription.is_some() { 4 } else { 1 }).ok()?;
        let store = if dice.random_bool(0.9) { self.people[person].store } else { *Store::SELLING.choose(dice)? };
        let trial = product.subscription.as_ref().is_some_and(|terms| terms.trial.is_some()) && dice.random_bool(0.4);
        let family_shared = store == Store::AppStore && !trial && !product.consumable && dice.random_bool(0.08);
        let quantity = NonZeroU8::new(dice.random_range(1..=3)).filter(|_| product.consumable);
        let has_first_charge = product.subscription.is_some() && !trial;
        let mut sometimes_on = |only: Store| store == only && has_first_charge && dice.random_bool(0.1);
        Some(Action::Purchase(Order {
            product: product.id.clone(),
            store,
            environment,
            trial,
            family_shared,
            quantity,
            incomplete: sometimes_on(Store::Stripe),
            renewal_blocked: sometimes_on(Store::PlayStore),
            commitment: store == Store::AppStore
                && !trial
                && product.commitment_plan().is_some()
                && dice.random_bool(0.3),
        }))
    }

    fn temporary_grant(&mut self, person: usize) -> Option<Action> {
        let product = self.catalogue.products().choose(&mut self.dice)?.id.clone();
        let confirmed_after = self.dice.random_bool(0.7).then(|| interval_up_to(Interval::hours(24), &mut self.dice));
        Some(Action::TemporaryGrant(Outage { product, store: self.people[person].store, confirmed_after }))
    }

    fn decline(&mut self) -> Decline {
        match self.dice.random_range(0..7) {
            0 => Decline { past_due: true, ..Decline::default() },
            1 => Decline { unpaid: true, ..Decline::default() },
            2 | 3 => Decline::default(),
            _ => Decline { grace: Some(self.days(3, 28)), ..Decline::default() },
        }
    }

    fn product_change(&mut self, person: usize) -> Option<Action> {
        let subscriptions = self.catalogue.products().iter().filter(|product| product.subscription.is_some());
        let to = subscriptions.choose(&mut self.dice)?.id.clone();
        if self.people[person].store == Store::PlayStore {
            let mode = ReplacementMode::VARIANTS.choose(&mut self.dice).copied();
            return Some(Action::ChangeProduct { to, timing: None, mode, target: Target::LATEST });
        }
        let timing = *[None, Some(Timing::Now), Some(Timing::Deferred)].choose(&mut self.dice)?;
        Some(Action::ChangeProduct { to, timing, mode: None, target: Target::LATEST })
    }

    /// Now and then to a neighbour's account, as from a second device.
    fn login(&mut self, person: usize) -> Option<Action> {
        let owner = if self.dice.random_bool(0.15) { self.neighbour(person) } else { person };
        let to = self.people[owner].account.clone();
        self.people[person].id.starts_with(ANONYMOUS_PREFIX).then_some(Action::Login { to })
    }

    fn restore(&mut self, person: usize) -> Option<Action> {
        let (neighbour, environment) = (self.neighbour(person), self.environment());
        let Person { id, store, .. } = &self.people[neighbour];
        Some(Action::Restore { from: id.clone(), store: *store, environment })
    }

    /// Someone of the same household of four, so that purchases move in chains and back again.
    fn neighbour(&mut self, person: usize) -> usize {
        (person ^ self.dice.random_range(1..4)).min(self.people.len() - 1)
    }

    fn environment(&mut self) -> Environment {
        if self.population.sandbox.happens(&mut self.dice) { Environment::Sandbox } else { Environment::Production }
    }

    fn entitlement(&mut self) -> Option<String> {
        self.catalogue.entitlements().choose(&mut self.dice).map(String::from)
    }

    fn currency(&mut self) -> Option<String> {
        self.catalogue.currencies().choose(&mut self.dice).map(String::from)
    }

    fn days(&mut self, least: u64, most: u64) -> Interval {
        Interval::days(self.dice.random_range(least..=most))
    }
}

/// Within a second of it, in UTC.
fn around_next_midnight(time: Timestamp, dice: &mut Dice) -> Timestamp {
    let day = Interval::days(1).as_millis();
    let since_midnight = time.as_millisecond().rem_euclid(day as i64) as u64;
    let midnight = time + Interval::millis(day - since_midnight);
    midnight - Interval::seconds(1) + interval_up_to(Interval::millis(1999), dice)
}
