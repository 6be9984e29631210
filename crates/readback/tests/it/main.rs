mod payments;
mod rig;
mod rules;
mod scheduling;
mod storage;
mod wallets;
