//! Fetches a step's files from the cache, a mirror or their source, and checks each file's SHA-256 before it is used.
//!
//! `fetcher` holds the shared state, and `sources` sends each step to `direct`, `pip` or `conda`. Those three first try
//! `local`, which looks in the `cache` and the mirrors.

mod cache;
mod conda;
mod conda_cause;
mod direct;
mod fetcher;
mod http;
mod local;
mod old_pip;
mod pip;
mod pip_client;
mod sources;
mod trust;
mod wheels;

pub use fetcher::{FetchSettings, Fetcher, Mirror};
pub use http::with_encoded_credentials;
pub use sources::Unavailable;
