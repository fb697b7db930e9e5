//! One address that can be made to lead to another server, as a virtual IP or a DNS name does.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::process::free_port;

#[derive(Default)]
struct State {
    target: Option<u16>,
    open: Vec<TcpStream>,
}

pub struct Proxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Proxy {
    pub fn start(target: u16) -> Result<Self> {
        Self::with_delay(target, Duration::ZERO)
    }

    /// Bytes take this long each way, however many they are.
    pub fn with_delay(target: u16, delay: Duration) -> Result<Self> {
        let proxy = Self { port: free_port()?, state: Arc::default() };
        proxy.lead_to(Some(target));
        let (listener, state) = (TcpListener::bind(("127.0.0.1", proxy.port))?, Arc::downgrade(&proxy.state));
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(state) = state.upgrade() else { return };
                let _ = join(client, delay, &mut state.lock().expect("no holder panics"));
            }
        });
        Ok(proxy)
    }

    /// Leaves open connections as they are, as a change in DNS does.
    pub fn lead_new_connections_to(&self, target: u16) {
        self.state.lock().expect("no holder panics").target = Some(target);
    }

    /// Ends every connection. With no target, new ones are closed at once.
    pub fn lead_to(&self, target: Option<u16>) {
        let old = std::mem::replace(
            &mut *self.state.lock().expect("no holder panics"),
            State { target, open: Vec::new() },
        );
        old.open.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
    }
}

fn join(client: TcpStream, delay: Duration, state: &mut State) -> std::io::Result<()> {
    let Some(port) = state.target else { return Ok(()) };
    let server = TcpStream::connect(("127.0.0.1", port))?;
    state.open.retain(|stream| stream.peer_addr().is_ok());
    state.open.push(client.try_clone()?);
    for (mut from, mut to) in [(client.try_clone()?, server.try_clone()?), (server, client)] {
        to.set_nodelay(true)?;
        std::thread::spawn(move || {
            let _ = (
                if delay.is_zero() {
                    std::io::copy(&mut from, &mut to).map(drop)
                } else {
                    copy_late(&from, &to, delay)
                },
                to.shutdown(Shutdown::Both),
                from.shutdown(Shutdown::Both),
            );
        });
    }
    Ok(())
}

fn copy_late(mut from: &TcpStream, mut to: &TcpStream, delay: Duration) -> std::io::Result<()> {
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
