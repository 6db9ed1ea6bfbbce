//! What went wrong with a command, and what to do about it.

use crate::error::{Code, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    None,
    /// Every step is safe to send twice.
    Resend,
    SendSource,
    /// The keys can't be used together: for now, or (`lasting`) ever.
    Split {
        lasting: bool,
    },
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub error: Error,
    pub remedy: Remedy,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self { error, remedy: Remedy::None }
    }
}

const LOST: &str = "The connection to Redis failed";
const REFUSED_LOGIN: &str = "Redis refused the user name or password";
const MOVING: &str = "The Redis cluster is moving the key";

/// Matched anywhere in the text: Redis 6.2 and some clients wrap the server's words in their own.
#[rustfmt::skip]
const KNOWN: [(&str, Code, &str, Remedy); 20] = [
    ("NOSCRIPT", Code::Store, "Redis lost the script", Remedy::SendSource),
    ("CROSSSLOT", Code::Store, "The keys are in different slots", Remedy::Split { lasting: true }),
    ("TRYAGAIN", Code::Store, MOVING, Remedy::Split { lasting: false }),
    ("non local key", Code::Store, MOVING, Remedy::Resend),
    ("MOVED ", Code::Store, MOVING, Remedy::Resend),
    ("ASK ", Code::Store, MOVING, Remedy::Resend),
    ("WRONGTYPE", Code::WrongType, "The identifier's key holds something other than a sorted set", Remedy::None),
    ("OOM ", Code::OutOfMemory, "Redis is out of memory", Remedy::None),
    ("READONLY", Code::ReadOnly, "The Redis server is a read-only replica", Remedy::Resend),
    ("WRONGPASS", Code::Auth, REFUSED_LOGIN, Remedy::None),
    ("without any password configured", Code::Auth, REFUSED_LOGIN, Remedy::None),
    ("NOAUTH", Code::Auth, "Redis requires a valid password", Remedy::None),
    ("error: unauthenticated", Code::Auth, "Redis requires a valid password", Remedy::None),
    ("NOPERM", Code::Auth, "The Redis user lacks a permission", Remedy::None),
    ("ACL failure", Code::Auth, "The Redis user lacks a permission", Remedy::None),
    ("user executing the script", Code::Auth, "The Redis user lacks a permission", Remedy::None),
    ("certificate", Code::Tls, "The Redis server's TLS certificate is not trusted", Remedy::None),
    ("fatal alert", Code::Tls, "Redis refused the TLS connection; it may want a client certificate", Remedy::None),
    ("ERR ", Code::Store, "Redis answered with an error", Remedy::None),
    ("ECONNREFUSED", Code::Connection, "Redis refused the connection", Remedy::Resend),
];

impl Failure {
    /// From an error reply.
    pub fn from_server(text: &str) -> Self {
        Self::known(text).unwrap_or_else(|| {
            Error::new(Code::Store, "Redis answered with an error").caused_by(redact(text)).into()
        })
    }

    /// From a client, which may be passing on an error reply or may have lost its connection.
    pub fn from_client(text: &str) -> Self {
        let code = text.split(' ').next().unwrap_or_default();
        let is_reply = !code.is_empty() && code.bytes().all(|byte| byte.is_ascii_uppercase());
        match Self::known(text) {
            Some(failure) => failure,
            None if is_reply => Self::from_server(text),
            None => Self::resend(Error::new(Code::Connection, LOST).caused_by(redact(text))),
        }
    }

    pub fn resend(error: Error) -> Self {
        Self { error, remedy: Remedy::Resend }
    }

    pub fn malformed() -> Self {
        Error::new(Code::Store, "Redis sent a reply of an unexpected shape").into()
    }

    fn known(text: &str) -> Option<Self> {
        let text = redact(text);
        let (_, code, summary, remedy) = KNOWN.iter().find(|(sign, ..)| text.contains(sign))?;
        Some(Self { error: Error::new(*code, *summary).caused_by(text), remedy: *remedy })
    }
}

/// Cuts where Redis would quote arguments or a key, which may be passwords or tokens.
fn redact(text: &str) -> String {
    let quotes = [(", with args beginning", ""), ("access the '", "access a key")];
    quotes.iter().fold(text.to_owned(), |text, (start, instead)| match text.split_once(start) {
        Some((before, _)) => format!("{before}{instead}"),
        None => text,
    })
}
