//! Tests of the real binary.

mod alerts;
mod bounds;
mod browser;
mod commands;
mod data;
mod erasure;
mod export;
mod faults;
mod hosted;
mod http;
mod init;
mod keys;
mod operations;
mod plans;
mod read_back;
mod restores;
mod sandbox;
mod served;
mod settings;
mod simulation;
mod support;
mod tables;
mod tls;
mod verifier;
mod wallets;
