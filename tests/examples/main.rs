//! Runs the examples as a user would: as processes, on real files, sockets and signals.
#![cfg(target_os = "linux")]

mod checksum;
mod crawler;
mod example;
mod quickstart;
mod tcp_server;
