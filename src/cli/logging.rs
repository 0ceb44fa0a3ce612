//! `GPUENV_LOG`: writes gpuenv's own `tracing` events to standard error.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::time::uptime;
use tracing_subscriber::prelude::*;

use crate::ops::note;

const VARIABLE: &str = "GPUENV_LOG";

/// Libraries' events stay off, because the HTTP client would log URLs with their secrets.
pub fn start() {
    let Some(value) = std::env::var(VARIABLE).ok().filter(|value| !value.trim().is_empty()) else { return };
    match value.trim().parse::<LevelFilter>() {
        Ok(level) => {
            let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_timer(uptime());
            let only_ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
            tracing_subscriber::registry().with(lines.log_internal_errors(false)).with(only_ours).init();
        }
        Err(_) => note(&format!("warning: {VARIABLE}={value:?} is ignored; set it to debug or trace")),
    }
}
