//! What to measure, as perftest's arguments.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::Serialize;
use serde_with::DeserializeFromStr;

use super::Gpu;
use crate::stack::{Error, ErrorCode, Result, parse_keyword};

const ATOMIC_BYTES: u64 = 8;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Operation {
    Write,
    Read,
    Send,
    Atomic,
}

impl FromStr for Operation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("operation", text)
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    DeserializeFromStr,
    JsonSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Measure {
    Bandwidth,
    Latency,
}

impl FromStr for Measure {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_keyword("measure", text)
    }
}

/// Both ends must run the same test.
#[derive(Clone, Debug)]
pub struct Test {
    pub operation: Operation,
    pub measure: Measure,
    pub bytes: Option<u64>,
    pub all_sizes: bool,
    pub iterations: Option<u32>,
    pub seconds: Option<u32>,
    pub rdma_cm: bool,
    pub gpu: Option<Gpu>,
    /// Further arguments, passed on as they are.
    pub extra: Vec<String>,
}

#[cfg(test)]
impl Default for Test {
    fn default() -> Self {
        Self {
            operation: Operation::Write,
            measure: Measure::Bandwidth,
            bytes: None,
            all_sizes: false,
            iterations: None,
            seconds: None,
            rdma_cm: false,
            gpu: None,
            extra: Vec::new(),
        }
    }
}

impl Test {
    pub fn program(&self) -> String {
        format!("ib_{}_{}", self.operation, if self.measure == Measure::Latency { "lat" } else { "bw" })
    }

    /// Refuses what perftest would, before a far end is started for it.
    pub(super) fn check(&self) -> Result<()> {
        let refuse = |message: &str, hint: &str| Err(Error::new(ErrorCode::Usage, message).hint(hint));
        if self.operation == Operation::Atomic
            && (self.all_sizes || self.bytes.is_some_and(|bytes| bytes != ATOMIC_BYTES))
        {
            return refuse("an atomic operation always moves 8 bytes", "leave out --size and --all-sizes");
        }
        if self.gpu.is_some() && (self.operation, self.measure) == (Operation::Write, Measure::Latency) {
            return refuse("perftest can't time a write's latency in GPU memory", "use --op read or --op send");
        }
        Ok(())
    }

    /// `-F` goes on where the CPU's frequency is not fixed, as on most servers.
    pub(super) fn arguments(&self) -> Vec<String> {
        let bytes = self.bytes.filter(|_| self.operation != Operation::Atomic);
        let numbers = [("-s", bytes), ("-n", self.iterations.map(u64::from)), ("-D", self.seconds.map(u64::from))];
        let numbers = numbers.into_iter().filter_map(|(flag, number)| Some([flag.to_owned(), number?.to_string()]));
        let switches = [("-F", true), ("-a", self.all_sizes), ("-R", self.rdma_cm)];
        let switches = switches.into_iter().filter(|(_, on)| *on).map(|(flag, _)| flag.to_owned());
        switches.chain(numbers.flatten()).chain(self.extra.iter().cloned()).collect()
    }
}
