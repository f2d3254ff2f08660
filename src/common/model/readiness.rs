//! What a probe sees of a compose service's servers, from inside the service's network.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// The probe prints one as a line of JSON, and another at each change.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readiness {
    /// The TCP ports that listen beyond loopback. A database's image keeps its server off those while it sets up the data.
    pub listening: BTreeSet<u16>,
    /// A server accepts connections, but answers that it is still loading its data.
    pub is_loading: bool,
}

/// The servers that listen before they can answer a query.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protocol {
    Postgres,
    Redis,
}

impl Protocol {
    /// The protocol that a port has by custom, or else the one that `program` suggests. That is any text which names
    /// the service's image or command.
    pub fn guess(port: u16, program: &str) -> Option<Self> {
        let names = |words: &[&str]| words.iter().any(|word| program.contains(word));
        match port {
            5432 => Some(Self::Postgres),
            6379 => Some(Self::Redis),
            _ if names(&["postgres", "postgis", "pgvector"]) => Some(Self::Postgres),
            _ if names(&["redis", "valkey"]) => Some(Self::Redis),
            _ => None,
        }
    }

    /// A client's first words, which need no password and change nothing.
    pub fn greeting(self) -> &'static [u8] {
        match self {
            Self::Postgres => b"\0\0\0\x17\0\x03\0\0user\0postgres\0\0",
            Self::Redis => b"*1\r\n$4\r\nPING\r\n",
        }
    }

    /// Whether this answer to the greeting says to come back later.
    pub fn means_loading(self, answer: &[u8]) -> bool {
        match self {
            // 57P03 is `cannot_connect_now`.
            Self::Postgres => answer.starts_with(b"E") && answer.windows(7).any(|field| field == b"\0C57P03"),
            Self::Redis => answer.starts_with(b"-LOADING"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Protocol::{Postgres, Redis};

    #[test]
    fn only_an_answer_that_says_so_means_loading() {
        assert_eq!(usize::from(Postgres.greeting()[3]), Postgres.greeting().len());
        for (protocol, answer, expected) in [
            (Postgres, &b"E\0\0\0\x40SFATAL\0VFATAL\0C57P03\0Mthe database system is starting up\0"[..], true),
            (Postgres, b"E\0\0\0\x40SFATAL\0VFATAL\0C28000\0Mrole \"postgres\" does not exist\0", false),
            (Postgres, b"R\0\0\0\x08\0\0\0\0", false),
            (Redis, b"-LOADING Redis is loading the dataset in memory\r\n", true),
            (Redis, b"-NOAUTH Authentication required.\r\n", false),
            (Redis, b"HTTP/1.1 400 Bad Request\r\n", false),
        ] {
            assert_eq!(protocol.means_loading(answer), expected, "{}", answer.escape_ascii());
        }
    }
}
