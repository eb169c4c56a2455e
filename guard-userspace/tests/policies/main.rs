//! The commands that need no kernel, tested through the real binary.
#![cfg(test)]

mod enable;
mod forms;
mod hook;
mod limits;
mod manual;
mod refusals;
mod report;
mod selectors;
mod suggest;
mod support;
mod tools;
mod warnings;
