//! A client for a node's HTTP listener.

use std::io::{self, Write};
use std::net::TcpStream;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::process::{Broker, free_addresses};
use super::{PATIENCE, eventually};

/// A node's HTTP address, with the headers to send it.
pub struct Web(pub String, String);

impl Web {
    /// Starts the broker, and waits only until HTTP is answered.
    pub fn spawn(broker: &mut Broker) -> Web {
        let ([address], mut command) = (free_addresses(), broker.command());
        command.args(["--override", &format!("http.listen={address}")]);
        broker.spawn(command);
        eventually("it listens", || TcpStream::connect(&address).ok());
        Web(address.clone(), format!("Host: {address}"))
    }

    pub fn wait_until_ready(&self) {
        eventually("it is ready", || (self.get("/health/ready").0 == 200).then_some(()));
    }

    pub fn named(&self, host: &str) -> Web {
        Web(self.0.clone(), format!("Host: {host}"))
    }

    pub fn with(&self, header: &str) -> Web {
        Web(self.0.clone(), format!("{}\r\n{header}", self.1))
    }

    pub fn login(&self, user: &str, password: &str) -> Web {
        self.with(&format!("Authorization: Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    /// The status, the head and the body.
    pub fn request(&self, method: &str, path: &str) -> (u16, String, String) {
        let mut socket = TcpStream::connect(&self.0).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket
            .write_all(format!("{method} {path} HTTP/1.1\r\n{}\r\nConnection: close\r\n\r\n", self.1).as_bytes())
            .unwrap();
        let answer = io::read_to_string(socket).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), head.to_owned(), body.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (status, _, body) = self.request("GET", path);
        (status, body)
    }

    #[track_caller]
    pub fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn metric(&self, series: &str) -> Option<f64> {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(&format!("ottla_{series} "))?.parse().ok())
    }
}
