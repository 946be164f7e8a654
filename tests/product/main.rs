//! Tests of the product as users meet it: the real binary, real sockets, real files.
//!
//! Those that need root or other programs are marked `ignore`, and `.ci/run` runs them. There they
//! fail, and never skip, if something is missing.

mod applications;
mod certificates;
mod clocks;
mod commands;
mod election;
mod examples;
mod faults;
mod harness;
mod history;
mod http;
mod kubernetes;
mod layout;
mod lifeline;
mod names;
mod overload;
mod parts;
mod plain_peers;
mod probes;
mod readers;
mod run;
mod security;
mod settings;
mod state_file;
mod upgrade;
mod voters;
mod wire;
mod zookeeper;
