//! Decides who may use the server.

use std::net::{IpAddr, SocketAddr};

use hyper::header::{self, HeaderValue};
use hyper::http::uri::Authority;
use hyper::{HeaderMap, StatusCode};
use subtle::ConstantTimeEq;

use crate::failure::{Failure, Outcome};
use crate::{Error, Result};

pub(crate) struct Guard {
    key: Option<String>,
}

impl Guard {
    pub(crate) fn new(address: SocketAddr, key: Option<String>) -> Result<Self> {
        let is_usable = |key: &str| !key.is_empty() && key.bytes().all(|it| it.is_ascii_graphic());
        match &key {
            None if !address.ip().is_loopback() => Err(Error::NeedsKey(address)),
            Some(key) if !is_usable(key) => Err(Error::UnusableKey),
            _ => Ok(Self { key }),
        }
    }

    /// Refuses what a web page makes a browser send. The server has no pages of its own.
    pub(crate) fn refuse_web_pages(&self, headers: &HeaderMap) -> Outcome<()> {
        let refuse = |message| Err(Failure::new(StatusCode::FORBIDDEN, message));
        let is_from_site = headers.get("sec-fetch-site").is_some_and(|site| site != "none");
        if is_from_site || headers.contains_key(header::ORIGIN) {
            return refuse("the server takes no requests from web pages");
        }
        // A page can have its own name point at this machine, but it cannot know the key.
        if self.key.is_none() && !headers.get_all(header::HOST).iter().all(is_loopback) {
            return refuse("with no API key, the host must be localhost or a loopback address");
        }
        Ok(())
    }

    pub(crate) fn require_key(&self, headers: &HeaderMap) -> Outcome<()> {
        let Some(key) = &self.key else { return Ok(()) };
        let given = headers.get(header::AUTHORIZATION).and_then(bearer_token).unwrap_or_default();
        if bool::from(given.as_bytes().ct_eq(key.as_bytes())) {
            return Ok(());
        }
        let message = "the API key is missing or wrong; send it as `Authorization: Bearer KEY`";
        Err(Failure::new(StatusCode::UNAUTHORIZED, message).with_code("invalid_api_key"))
    }
}

fn bearer_token(authorization: &HeaderValue) -> Option<&str> {
    let (scheme, token) = authorization.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_loopback(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|it: IpAddr| it.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_key() {
        let guard = |address: &str, key: Option<&str>| {
            Guard::new(address.parse().unwrap(), key.map(String::from))
        };
        assert!(guard("127.0.0.1:1", None).is_ok() && guard("[::1]:1", None).is_ok());
        assert!(matches!(guard("0.0.0.0:1", None), Err(Error::NeedsKey(_))));
        assert!(matches!(guard("[::]:1", Some("")), Err(Error::UnusableKey)));
        assert!(guard("0.0.0.0:1", Some("secret")).is_ok());
    }

    #[test]
    fn a_name_that_only_looks_local_is_not() {
        let is_local = |host| is_loopback(&HeaderValue::from_static(host));
        assert!(
            ["localhost", "LOCALHOST:80", "127.0.0.1:8000", "[::1]:8000"].into_iter().all(is_local)
        );
        assert!(
            !["localhost.example", "127.0.0.1.example:80", "", "a b"].into_iter().any(is_local)
        );
    }
}
