//! Runs the examples as a user would: as processes, on real files, sockets and signals.
#![cfg(target_os = "linux")]

#[cfg(all(feature = "http", feature = "metrics"))]
mod axum_server;
mod checksum;
mod crawler;
mod example;
mod import;
mod quickstart;
mod server;
mod tcp_server;
