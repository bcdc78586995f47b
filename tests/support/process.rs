//! A real broker process: Ottla, or Apache Kafka from the same properties.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::eventually;
use super::wire::{Access, Connection};

pub const APACHE_KAFKA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/apache-kafka");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    Ottla,
    Kafka,
}

impl Product {
    /// For a test that Apache Kafka passes too, which `OTTLA_TEST_KAFKA=1` confirms.
    pub fn like_kafka() -> Product {
        if std::env::var_os("OTTLA_TEST_KAFKA").is_some() { Product::Kafka } else { Product::Ottla }
    }
}

pub struct Broker {
    pub product: Product,
    /// `host:port`, which survives restarts.
    pub address: String,
    /// How `connect` gets in.
    pub access: Access,
    pub home: TempDir,
    pub data: PathBuf,
    /// The file of a network namespace to run in.
    pub namespace: Option<String>,
    child: Option<Child>,
    is_frozen: bool,
}

/// A client's process, which is killed when this is dropped.
pub struct Application(pub Child);

impl Drop for Application {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The binary, out of reach of the caller's `KAFKA_*` variables, and without a console on the usual port.
pub fn ottla() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ottla"));
    command.env_clear().env("KAFKA_HTTP_LISTEN", "");
    command
}

/// Free ports that stay free while their broker is down. Linux has a whole loopback network, so each call
/// takes an address of its own.
pub fn free_addresses<const N: usize>() -> [String; N] {
    static CALLS: AtomicU32 = AtomicU32::new(0);
    let [_, _, high, low] = CALLS.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    let own = SocketAddr::from(([127, 1 + (std::process::id() % 250) as u8, high, low], 0));
    // They never listen, so a copy that another test's fork still holds keeps nobody from binding.
    let sockets = [(); N].map(|()| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&own.into()).or_else(|_| socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())).unwrap();
        socket
    });
    sockets.each_ref().map(|socket| socket.local_addr().unwrap().as_socket().unwrap().to_string())
}

impl Broker {
    /// Starts Ottla with `config/kafka.properties` and these further lines.
    pub fn start(settings: &[&str]) -> Broker {
        Broker::prepare(Product::Ottla, settings).started()
    }

    pub fn like_kafka(settings: &[&str]) -> Broker {
        Broker::prepare(Product::like_kafka(), settings).started()
    }

    /// Writes the properties, but starts nothing.
    pub fn prepare(product: Product, settings: &[&str]) -> Broker {
        let [address, controller] = free_addresses();
        let base = include_str!("../../config/kafka.properties")
            .replace("127.0.0.1:9092", &address)
            .replace("127.0.0.1:9093", &controller);
        Broker::with_properties(product, address, &base, settings)
    }

    pub fn with_properties(product: Product, address: String, base: &str, settings: &[&str]) -> Broker {
        let home = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let broker = Broker {
            product,
            address,
            access: Access::default(),
            data: home.path().join("data"),
            home,
            namespace: None,
            child: None,
            is_frozen: false,
        };
        broker.configure(&[&[base, &format!("log.dirs={}", broker.data.display())], settings].concat());
        broker
    }

    /// Adds lines to the properties. They override earlier ones.
    pub fn configure(&self, settings: &[&str]) {
        let mut file = File::options().append(true).create(true).open(self.properties()).unwrap();
        writeln!(file, "{}", settings.join("\n")).unwrap();
    }

    pub fn properties(&self) -> PathBuf {
        self.home.path().join("server.properties")
    }

    pub fn command(&self) -> Command {
        let mut command = if self.product == Product::Ottla { ottla() } else { Command::new(APACHE_KAFKA) };
        if self.product == Product::Kafka && cfg!(debug_assertions) {
            // A test is over before the optimizing compiler has paid for itself. The benchmark keeps it.
            command.env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1");
        }
        if let Some(namespace) = &self.namespace {
            let inner = std::mem::replace(&mut command, Command::new("nsenter"));
            command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
            command.arg(format!("--net={namespace}")).arg(inner.get_program());
        }
        command.arg("serve").arg(self.properties());
        command
    }

    pub fn started(mut self) -> Broker {
        self.launch(self.command());
        self
    }

    pub fn restart(&mut self) {
        self.launch(self.command());
    }

    /// Runs `command`, and waits until the broker answers.
    pub fn launch(&mut self, command: Command) {
        self.spawn(command);
        self.wait_until_ready();
    }

    pub fn spawn(&mut self, mut command: Command) {
        assert!(self.child.is_none(), "it is still running");
        let log = File::create(self.log_path()).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        (self.child, self.is_frozen) = (Some(command.spawn().unwrap()), false);
    }

    pub fn has_process(&self) -> bool {
        self.child.is_some()
    }

    pub fn is_running(&self) -> bool {
        self.has_process() && !self.is_frozen
    }

    /// If its process has ended. It then has none.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.as_mut()?.try_wait().unwrap().inspect(|_| self.child = None)
    }

    /// Returns once all of its threads have stopped.
    pub fn freeze(&mut self) {
        let pid = Pid::from_child(self.child.as_ref().unwrap());
        kill_process(pid, Signal::STOP).and_then(|()| waitpid(Some(pid), WaitOptions::UNTRACED)).unwrap();
        self.is_frozen = true;
    }

    pub fn thaw(&mut self) {
        kill_process(Pid::from_child(self.child.as_ref().unwrap()), Signal::CONT).unwrap();
        self.is_frozen = false;
    }

    pub fn wait_until_ready(&mut self) {
        let child = self.child.as_mut().unwrap();
        eventually("the broker answers", || {
            assert_eq!(child.try_wait().unwrap(), None, "the broker has exited");
            let mut connection = Connection::open(&self.address, &self.access).ok()?;
            connection.try_call(&kafka_protocol::messages::ApiVersionsRequest::default(), 0).ok()
        });
    }

    pub fn connect(&self) -> Connection {
        self.connect_as(&self.access).unwrap()
    }

    pub fn connect_as(&self, access: &Access) -> io::Result<Connection> {
        Connection::open(&self.address, access)
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// A line of its status in `/proc`, such as `RssAnon:`.
    pub fn memory_mb(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()).unwrap();
        kib.parse::<f64>().unwrap() * 1024.0 / 1e6
    }

    pub fn open_files(&self) -> f64 {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).unwrap().count() as f64
    }

    pub fn signal(&mut self, signal: Signal) -> ExitStatus {
        let mut child = self.child.take().unwrap();
        kill_process(Pid::from_child(&child), signal).unwrap();
        child.wait().unwrap()
    }

    pub fn stop(&mut self) {
        assert!(self.signal(Signal::TERM).success() || self.product == Product::Kafka);
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    fn log_path(&self) -> PathBuf {
        self.home.path().join("output")
    }

    /// Standard output and error since the last launch.
    pub fn log(&self) -> String {
        fs::read_to_string(self.log_path()).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        eventually(&format!("the log has {text:?}"), || self.log().contains(text).then_some(()));
    }

    /// A partition's files with this extension, in order.
    pub fn files(&self, partition: &str, extension: &str) -> Vec<PathBuf> {
        files_in(&self.data.join(partition))
            .into_iter()
            .filter(|path| path.extension().is_some_and(|it| it == extension))
            .collect()
    }
}

pub fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = (child.kill(), child.wait());
        }
        if std::thread::panicking() {
            eprintln!("the broker's output:\n{}", self.log());
        }
    }
}
