//! Proxies between the nodes of a cluster, which can hold their traffic back.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::Duration;

use crate::support::cluster::{Cluster, voters_setting};
use crate::support::process::{Product, free_addresses};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// The first node cannot use connections that it opens to the second, as behind a firewall.
    Connections(i32, i32),
    /// Nothing that the first sends reaches the second.
    Packets(i32, i32),
}

type Cuts = Mutex<BTreeSet<Cut>>;

/// The proxies end when it is dropped.
pub struct Links(Arc<Cuts>);

impl Links {
    /// A cluster whose nodes reach each other only through proxies. Clients connect directly.
    pub fn cluster(settings: &[&str]) -> (Cluster, Links) {
        let (cluster, links) = (Cluster::prepare(Product::Ottla, 3, settings), Links(Arc::default()));
        let voters: Vec<String> =
            cluster.ids().zip(&cluster.voters).map(|(id, address)| links.proxy(id, address)).collect();
        for (id, controller) in cluster.ids().zip(&cluster.voters) {
            let [internal] = free_addresses();
            cluster[id].configure(&[
                &format!(
                    "listeners=PLAINTEXT://{},INTERNAL://{internal},CONTROLLER://{controller}",
                    cluster[id].address
                ),
                &format!("advertised.listeners=INTERNAL://{}", links.proxy(id, &internal)),
                "listener.security.protocol.map=INTERNAL:PLAINTEXT",
                "inter.broker.listener.name=INTERNAL",
                &voters_setting(&voters),
            ]);
        }
        (cluster.started(), links)
    }

    pub fn set(&self, cuts: impl IntoIterator<Item = Cut>) {
        *self.0.lock().unwrap() = cuts.into_iter().collect();
    }

    fn proxy(&self, to: i32, target: &str) -> String {
        let ([address], target, cuts) = (free_addresses(), target.to_owned(), Arc::downgrade(&self.0));
        let listener = TcpListener::bind(&address).unwrap();
        listener.set_nonblocking(true).unwrap();
        thread::spawn(move || {
            while cuts.strong_count() > 0 {
                let (target, cuts) = (target.clone(), cuts.clone());
                match listener.accept() {
                    Ok((near, _)) => drop(thread::spawn(move || relay(near, to, &target, cuts))),
                    Err(_) => thread::sleep(Duration::from_millis(5)),
                }
            }
        });
        address
    }
}

fn relay(mut near: TcpStream, to: i32, target: &str, cuts: Weak<Cuts>) -> io::Result<()> {
    near.set_nonblocking(false)?;
    // A request's header ends with the client id, such as `ottla-2`.
    let mut header = [0; 21];
    near.read_exact(&mut header)?;
    let (from, far) = (i32::from(header[20] - b'0'), TcpStream::connect(target)?);
    let pump = move |mut source: Box<dyn Read>, mut sink: &TcpStream, cut: Cut| {
        let (mut buffer, cuts) = (vec![0; 64 << 10], cuts.clone());
        let is_cut = || {
            cuts.upgrade()
                .is_some_and(|it| it.lock().unwrap().iter().any(|it| [cut, Cut::Connections(from, to)].contains(it)))
        };
        sink.set_nodelay(true)?;
        loop {
            let count = source.read(&mut buffer).unwrap_or(0);
            while is_cut() {
                thread::sleep(Duration::from_millis(10));
            }
            if count == 0 || sink.write_all(&buffer[..count]).is_err() {
                return sink.shutdown(Shutdown::Both);
            }
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| pump(Box::new(far.try_clone()?), &near, Cut::Packets(to, from)));
        pump(Box::new(io::Cursor::new(header).chain(near.try_clone()?)), &far, Cut::Packets(from, to))
    })
}
