//! `ottla health`: asks a node's own health endpoint, so that an image needs no HTTP client.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::json;

use super::output::{Output, Result};

#[derive(clap::Args)]
pub struct Arguments {
    /// The node's http.listen
    #[arg(long, env = "KAFKA_HTTP_LISTEN", default_value = "127.0.0.1:9644", value_name = "HOST:PORT")]
    http: String,
    /// Ask only whether it runs
    #[arg(long)]
    live: bool,
}

fn get(address: &str, path: &str) -> io::Result<String> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(5)))?;
    socket.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
    io::read_to_string(socket.take(4096))
}

/// Any failure has status 1, which is what container engines ask for.
pub fn run(Arguments { http, live }: Arguments, out: &mut Output) -> Result {
    let address = if http.starts_with(':') { format!("localhost{http}") } else { http };
    let answer = get(&address, if live { "/health/live" } else { "/health/ready" });
    let answer = answer
        .map_err(|cause| format!("cannot ask {address}: {cause}; check that the node runs, and its http.listen"))?;
    let state = answer.split_once("\r\n\r\n").map_or("", |(_, body)| body.trim());
    match answer.split(' ').nth(1) {
        Some("200") => out.report(&json!({ "state": state }), |out| out.line(state)),
        _ => Err(format!("the node is not ready: {state}").into()),
    }
}
