//! Reads `redisUrl`. No message here repeats any of it, since it may hold a password.

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::model::error::{Error, Result};
use crate::store::redis::transport::Node;

const REDIS_PORT: u16 = 6379;
const SENTINEL_PORT: u16 = 26379;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Login {
    pub username: Option<String>,
    pub password: Option<String>,
    pub database: i64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Layout {
    /// One address, which may turn out to be a cluster node's.
    Direct,
    Cluster,
    Sentinel {
        name: String,
        login: Login,
    },
}

pub struct Target {
    pub layout: Layout,
    /// Each is `host:port` or the path of a socket.
    pub seeds: Vec<Node>,
    pub tls: bool,
    pub login: Login,
    pub ignored_parameters: Vec<String>,
}

fn invalid(reason: &str) -> Error {
    Error::invalid_option(format!("redisUrl {reason}"))
}

fn malformed() -> Error {
    invalid(
        "has a malformed host or port (characters such as / ? # in a password must be percent-encoded)",
    )
}

impl Target {
    pub fn parse(text: &str) -> Result<Self> {
        let (scheme, rest) = split_scheme(text.trim());
        let (protocol, variant) = scheme.split_once('+').unwrap_or((&scheme, ""));
        let (tls, variant) = match (protocol, variant) {
            ("unix", "") => (false, "unix"),
            ("redis" | "valkey", "" | "unix" | "cluster" | "sentinel") => (false, variant),
            ("rediss" | "valkeys", "" | "cluster" | "sentinel") => (true, variant),
            _ => {
                return Err(invalid(
                    "must start with redis://, rediss://, redis+cluster://, redis+sentinel://, unix:// or memory://",
                ));
            }
        };

        // The URL parser takes one host, so it is given the rest around a stand-in.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Url::parse(&format!("redis://{user}@host{tail}")).map_err(|_| malformed())?;
        if url.fragment().is_some() || (variant != "unix" && url.path().contains('@')) {
            return Err(malformed());
        }
        let present = |part: &str| (!part.is_empty()).then(|| decode(part));
        let mut login = Login {
            username: present(url.username()),
            password: url.password().and_then(present),
            database: 0,
        };
        let mut path = url.path().split('/').filter_map(present);
        let (mut layout, seeds) = match variant {
            "unix" => (Layout::Direct, vec![socket_path(hosts, &url)?]),
            "cluster" => (Layout::Cluster, addresses(hosts, REDIS_PORT)?),
            "sentinel" => {
                let name = path.next().ok_or_else(|| {
                    invalid("must end in the primary's name: redis+sentinel://host:port/name")
                })?;
                (
                    Layout::Sentinel { name, login: Login::default() },
                    addresses(hosts, SENTINEL_PORT)?,
                )
            }
            _ if hosts.contains(',') => {
                return Err(invalid(
                    "lists several hosts: use redis+cluster:// or redis+sentinel://",
                ));
            }
            _ => (Layout::Direct, addresses(hosts, REDIS_PORT)?),
        };

        let mut database = if variant == "unix" { None } else { path.next() };
        let mut ignored_parameters = Vec::new();
        for (name, value) in url.query_pairs() {
            let field = match (name.to_ascii_lowercase().as_str(), &mut layout) {
                ("db", _) => &mut database,
                ("username" | "user", _) => &mut login.username,
                ("password" | "pass", _) => &mut login.password,
                ("sentinelusername", Layout::Sentinel { login, .. }) => &mut login.username,
                ("sentinelpassword", Layout::Sentinel { login, .. }) => &mut login.password,
                // Every address of a host is tried, whatever its family.
                ("family", _) => continue,
                _ => {
                    ignored_parameters.push(name.into_owned());
                    continue;
                }
            };
            field.get_or_insert(value.into_owned());
        }
        let database = database.map_or(Ok(0), |number| number.trim().parse::<u32>());
        login.database =
            database.map_err(|_| invalid("has a database that is not a number"))?.into();
        if layout == Layout::Cluster && login.database != 0 {
            return Err(invalid("names a database, but a cluster has only database 0"));
        }
        Ok(Self { layout, seeds, tls, login, ignored_parameters })
    }

    /// The same for two URLs that plainly lead to the same keys.
    pub fn identity(&self) -> String {
        match &self.layout {
            Layout::Sentinel { name, .. } => format!("{name}/{}", self.login.database),
            _ => {
                let seed = self.seeds.iter().min().map_or("", |seed| seed);
                format!("{}/{}", seed.replacen("localhost:", "127.0.0.1:", 1), self.login.database)
            }
        }
    }
}

/// Supplies the scheme for ioredis's short forms: `host:port`, a port, a socket path.
fn split_scheme(text: &str) -> (String, String) {
    let is_scheme =
        |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'+');
    match text.split_once("://").filter(|(scheme, _)| is_scheme(scheme)) {
        Some((scheme, rest)) => (scheme.to_ascii_lowercase(), rest.into()),
        None if text.parse::<u16>().is_ok() => ("redis".into(), format!(":{text}")),
        None if text.starts_with("//") => ("redis".into(), text[2..].into()),
        None if text.starts_with('/') || text.starts_with("unix:/") => {
            ("unix".into(), text.trim_start_matches("unix:").into())
        }
        None => ("redis".into(), text.into()),
    }
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn socket_path(hosts: &str, url: &Url) -> Result<Node> {
    match cfg!(unix) && hosts.is_empty() && url.path().len() > 1 {
        true => Ok(decode(url.path()).into()),
        false => {
            Err(invalid("must give the absolute path of a Unix socket: unix:///run/redis.sock"))
        }
    }
}

fn addresses(hosts: &str, default_port: u16) -> Result<Vec<Node>> {
    let address = |host: &str| {
        let default_host = if host.is_empty() || host.starts_with(':') { "localhost" } else { "" };
        let url = Url::parse(&format!("redis://{default_host}{host}")).map_err(|_| malformed())?;
        let host = match url.host().ok_or_else(malformed)? {
            Host::Ipv6(address) => address.to_string(),
            other => other.to_string().to_ascii_lowercase(),
        };
        Ok(format!("{host}:{}", url.port().unwrap_or(default_port)).into())
    };
    hosts.split(',').map(str::trim).map(address).collect()
}
