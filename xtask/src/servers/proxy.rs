//! A TCP proxy that simulates network faults.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::free_port;

#[derive(Default)]
struct State {
    target: Option<u16>,
    open: Vec<TcpStream>,
}

/// How bytes travel between a client and the server.
#[derive(Default)]
struct Link {
    delay: Duration,
    /// For each connection. Zero is no limit.
    bytes_per_second: AtomicUsize,
    /// The next connection to carry this many bytes one way carries no more. Zero is never.
    silent_after: AtomicUsize,
}

/// A loopback port that forwards to a server. It can be pointed at another, as a virtual IP or a DNS name
/// can, and its link can be made slow or silent.
pub struct Proxy {
    pub port: u16,
    link: Arc<Link>,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start(target: u16) -> Result<Self> {
        Self::with_delay(target, Duration::ZERO)
    }

    /// Starts a proxy that adds this latency in each direction.
    pub fn with_delay(target: u16, delay: Duration) -> Result<Self> {
        let link = Arc::new(Link { delay, ..Link::default() });
        let proxy = Self { port: free_port()?, link: link.clone(), state: Arc::default() };
        proxy.lead_to(Some(target));
        let (listener, state) = (TcpListener::bind(("127.0.0.1", proxy.port))?, Arc::downgrade(&proxy.state));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                let _ = forward(client, &link, &mut state.lock().expect("no holder panics"));
            }
        });
        Ok(proxy)
    }

    /// Limits the speed of each connection, including those that are open.
    pub fn limit_speed(&self, bytes_per_second: usize) {
        self.link.bytes_per_second.store(bytes_per_second, Ordering::Relaxed);
    }

    /// The next connection whose total one way reaches this many bytes drops the rest, and stays open.
    pub fn fall_silent_once_after(&self, bytes: usize) {
        self.link.silent_after.store(bytes, Ordering::Relaxed);
    }

    /// Sends new connections to another port and leaves open ones as they are, as a change in DNS does.
    pub fn lead_new_connections_to(&self, target: u16) {
        self.state.lock().expect("no holder panics").target = Some(target);
    }

    /// Ends every connection, and sends new ones to `target`. With no target, they are closed at once.
    pub fn lead_to(&self, target: Option<u16>) {
        let old = std::mem::replace(
            &mut *self.state.lock().expect("no holder panics"),
            State { target, open: Vec::new() },
        );
        for stream in old.open {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

fn forward(client: TcpStream, link: &Arc<Link>, state: &mut State) -> std::io::Result<()> {
    let Some(port) = state.target else { return Ok(()) };
    let server = TcpStream::connect(("127.0.0.1", port))?;
    state.open.retain(|stream| stream.peer_addr().is_ok());
    state.open.push(client.try_clone()?);
    for (from, to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        let link = link.clone();
        std::thread::spawn(move || {
            // An error means that one side has closed, so both are shut down either way.
            let _ = if link.delay.is_zero() {
                copy(&from, &to, &link)
            } else {
                copy_delayed(&from, &to, link.delay)
            };
            let _ = to.shutdown(Shutdown::Both);
            let _ = from.shutdown(Shutdown::Both);
        });
    }
    Ok(())
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, link: &Link) -> std::io::Result<()> {
    let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
    while let length @ 1.. = from.read(&mut buffer)? {
        total += length;
        let take_if_reached = |limit| (1..=total).contains(&limit).then_some(0);
        if link.silent_after.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_if_reached).is_ok() {
            return std::io::copy(&mut from, &mut std::io::sink()).map(drop);
        }
        to.write_all(&buffer[..length])?;
        if let speed @ 1.. = link.bytes_per_second.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_secs_f64(length as f64 / speed as f64));
        }
    }
    Ok(())
}

fn copy_delayed(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) -> std::io::Result<()> {
    let (sender, chunks) = mpsc::sync_channel(1024);
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut buffer)
                && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
            {}
        });
        chunks.into_iter().try_for_each(|(due, chunk): (Instant, Vec<u8>)| {
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&chunk)
        })
    })
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.lead_to(None);
        // Wakes the listener, which then finds the state gone.
        self.state = Arc::default();
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
