//! The product from outside: the binary, real processes and a real broker.

#[macro_use]
mod harness;

mod a2a;
mod api;
mod command_agent;
mod conformance;
mod console;
mod contract_review;
mod contracts;
mod deploy;
mod drafts;
mod editing;
mod errors;
mod examples;
mod failover;
mod gates;
mod going_back;
mod handoffs;
mod http_agent;
mod layers;
mod learning;
mod limits;
mod llm_agent;
mod long;
mod manual;
mod monitoring;
mod negotiation;
mod operations;
mod parallel;
mod patterns;
mod people;
mod production;
mod python;
mod recovery;
mod scheduling;
mod sdk;
mod skills;
mod tools;
mod traces;
mod waiting;
mod wire;
