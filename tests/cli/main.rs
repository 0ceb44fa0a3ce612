//! Tests that run the gpuenv binary, with one module per feature. They form one program, so linking happens once.

#![allow(clippy::disallowed_methods, reason = "a test can read all that it has made")]

mod activate;
mod ansible;
mod binaries;
mod builds;
mod check;
mod components;
mod doctor;
mod download;
mod explain;
mod fleet;
mod fuzz;
mod install;
mod interface;
mod lock;
mod manual;
mod matrix;
mod monitoring;
mod outputs;
mod plan;
mod project;
mod rdma;
mod snapshot;
mod software;
mod stack;
mod store;
mod support;
mod switch;
mod system;
mod unreadable;
mod usage;
mod verify;
mod why;
