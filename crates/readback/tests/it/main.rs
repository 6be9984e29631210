mod payments;
mod rig;
mod rules;
mod scheduling;
mod wallets;
