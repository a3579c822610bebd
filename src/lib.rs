#![cfg(feature = "host")]
#![allow(dead_code)]
mod agents;
mod board;
mod clock;
mod documents;
mod gate;
mod pipe;
mod problem;
mod repo;
mod scheduler;
mod store;
mod text;
