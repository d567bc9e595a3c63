//! The network between one server and its Kafka and Postgres: loopback proxies that can stop at an
//! exact point of a commit, so the product needs no fail points.

use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU16, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use anyhow::{Result, bail};
use memchr::memmem;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use crate::wait::RUNTIME;

const PRODUCE: i16 = 0;
const JOIN_GROUP: i16 = 11;
const HEARTBEAT: i16 = 12;
const END_TXN: i16 = 26;
const OUT_OF_ORDER_SEQUENCE: i16 = 45;
const POSTGRES_COMMITTED: &[u8] = b"C\0\0\0\x0bCOMMIT\0";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Point {
    /// Postgres has committed a batch, and the consumer has not heard.
    Stored,
    /// A Kafka transaction holds its messages and offsets, and lacks only its commit.
    Publishing,
    /// Kafka has committed a transaction, and the consumer has not heard.
    Published,
}

/// A connection that waits at a point. Dropping this cuts it, and what it held is lost.
pub struct Caught(oneshot::Sender<()>);

impl Caught {
    pub fn let_through(self) {
        _ = self.0.send(());
    }
}

pub struct Wire {
    pub postgres_port: u16,
    pub broker_ports: Vec<u16>,
    state: Arc<State>,
    _listeners: JoinSet<()>,
}

#[derive(Default)]
struct State {
    trap: Mutex<Option<(Point, mpsc::Sender<Caught>)>>,
    kafka_is_cut: watch::Sender<bool>,
    lost_writes: AtomicUsize,
    /// While receipts are spoiled: the client's port of the connection that it has hit, if any.
    spoiled: Mutex<Option<Option<u16>>>,
    coordinator_port: AtomicU16,
    member: Mutex<Option<String>>,
    /// Each broker's address as Kafka's protocol spells it, and its proxy's.
    addresses: Vec<[Vec<u8>; 2]>,
}

impl Wire {
    pub fn new(postgres_port: u16, broker_ports: &[u16]) -> Result<Self> {
        let servers = [&[postgres_port], broker_ports].concat();
        let bind = |_| RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)));
        let listeners = servers.iter().map(bind).collect::<Result<Vec<_>, _>>()?;
        let ports = listeners.iter().map(|listener| Ok(listener.local_addr()?.port()));
        let ports = ports.collect::<Result<Vec<_>>>()?;
        let spell = |port: u16| [&b"127.0.0.1"[..], &i32::from(port).to_be_bytes()].concat();
        let addresses = broker_ports.iter().zip(&ports[1..]).map(|(a, b)| [*a, *b].map(spell));
        let state = Arc::new(State { addresses: addresses.collect(), ..State::default() });

        let mut tasks = JoinSet::new();
        for (listener, server) in listeners.into_iter().zip(servers) {
            let accepting = state.clone().accept(listener, server, server == postgres_port);
            tasks.spawn_on(accepting, RUNTIME.handle());
        }
        Ok(Self {
            postgres_port: ports[0],
            broker_ports: ports[1..].into(),
            state,
            _listeners: tasks,
        })
    }

    /// Catches the next connection to reach the point, unless the receiver is gone by then.
    pub fn set_trap(&self, point: Point, catcher: mpsc::Sender<Caught>) {
        *self.state.trap.lock() = Some((point, catcher));
    }

    /// While cut, requests to Kafka vanish.
    pub fn cut_kafka(&self, is_cut: bool) {
        self.state.kafka_is_cut.send_replace(is_cut);
    }

    /// How many requests with messages have vanished.
    pub fn lost_writes(&self) -> usize {
        self.state.lost_writes.load(Relaxed)
    }

    /// While set, Kafka's answers to one producer, the next to send, say that its sequence is broken.
    pub fn spoil_receipts(&self, spoils: bool) {
        *self.state.spoiled.lock() = spoils.then_some(None);
    }

    /// The client ID under which the server last asked to join the group.
    pub fn member(&self) -> Option<String> {
        self.state.member.lock().clone()
    }

    /// The port of the broker that last got the server's heartbeat.
    pub fn coordinator_port(&self) -> u16 {
        self.state.coordinator_port.load(Relaxed)
    }

    /// For a new server.
    pub fn reset(&self) {
        (*self.state.member.lock(), *self.state.trap.lock()) = (None, None);
    }
}

impl State {
    async fn accept(self: Arc<Self>, listener: TcpListener, port: u16, is_postgres: bool) {
        while let Ok((client, _)) = listener.accept().await {
            let state = self.clone();
            tokio::spawn(async move {
                let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                match is_postgres {
                    true => state.relay_postgres(client, server).await,
                    false => state.relay_kafka(client, server).await,
                }
            });
        }
    }

    async fn reach(&self, point: Point) -> Result<()> {
        let Some((_, catcher)) = self.trap.lock().take_if(|(set_at, _)| *set_at == point) else {
            return Ok(());
        };
        let (caught, verdict) = oneshot::channel();
        match catcher.send(Caught(caught)) {
            Ok(()) => Ok(verdict.await?),
            Err(_) => Ok(()),
        }
    }

    fn is_spoiled(&self, client_port: u16) -> bool {
        self.spoiled
            .lock()
            .as_mut()
            .is_some_and(|hit| *hit.get_or_insert(client_port) == client_port)
    }

    async fn relay_postgres(&self, mut client: TcpStream, mut server: TcpStream) -> Result<()> {
        let ((mut requests, mut client), (mut replies, mut server)) =
            (client.split(), server.split());
        let is_storing = AtomicBool::new(false);
        let up = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while requests.read_buf(&mut bytes).await? > 0 {
                is_storing
                    .fetch_or(memmem::find(&bytes, b"into hookgate.events").is_some(), Relaxed);
                server.write_all(&bytes).await?;
                bytes.clear();
            }
            Ok(())
        };
        let down = async {
            let mut bytes = Vec::with_capacity(1 << 16);
            while replies.read_buf(&mut bytes).await? > 0 {
                if memmem::find(&bytes, POSTGRES_COMMITTED).is_some()
                    && is_storing.swap(false, Relaxed)
                {
                    self.reach(Point::Stored).await?;
                }
                client.write_all(&bytes).await?;
                bytes.clear();
            }
            Ok(())
        };
        tokio::select! { ended = up => ended, ended = down => ended }
    }

    async fn relay_kafka(&self, mut client: TcpStream, mut server: TcpStream) -> Result<()> {
        let client_port = client.peer_addr()?.port();
        let ((requests, mut client), (replies, mut server)) = (client.split(), server.split());
        let (mut requests, mut replies) = (BufReader::new(requests), BufReader::new(replies));
        let (commit_id, spoiled_id) = (AtomicI32::new(-1), AtomicI32::new(-1));
        let up = async {
            loop {
                let frame = read_frame(&mut requests).await?;
                // Its size, API key, API version, correlation ID and client ID come first.
                let mut header = &frame[4..];
                let (api, version) = (header.read_i16().await?, header.read_i16().await?);
                let (id, name_length) = (header.read_i32().await?, header.read_i16().await?);
                if *self.kafka_is_cut.borrow() {
                    self.lost_writes.fetch_add((api == PRODUCE).into(), Relaxed);
                    self.kafka_is_cut.subscribe().wait_for(|is_cut| !is_cut).await?;
                    bail!("the request was lost");
                }
                if api == PRODUCE && self.is_spoiled(client_port) {
                    spoiled_id.store(id, Relaxed);
                }
                if api == HEARTBEAT {
                    self.coordinator_port.store(server.peer_addr()?.port(), Relaxed);
                }
                if api == JOIN_GROUP {
                    let name = String::from_utf8_lossy(&header[..name_length as usize]);
                    *self.member.lock() = Some(name.into());
                }
                // Commit or abort is the last field, before the tags that came with version 3.
                if api == END_TXN && frame[frame.len() - 1 - usize::from(version >= 3)] == 1 {
                    self.reach(Point::Publishing).await?;
                    commit_id.store(id, Relaxed);
                }
                server.write_all(&frame).await?;
            }
        };
        let down = async {
            loop {
                let mut frame = read_frame(&mut replies).await?;
                // The error code is last, but for empty tags.
                if frame[4..8] == commit_id.load(Relaxed).to_be_bytes() && frame.ends_with(&[0; 3])
                {
                    self.reach(Point::Published).await?;
                }
                // After the topic's name come a count, the partition and its error code.
                if frame[4..8] == spoiled_id.load(Relaxed).to_be_bytes()
                    && let Some(suffix) = memmem::find(&frame, b".raw")
                {
                    frame[suffix + 9..][..2].copy_from_slice(&OUT_OF_ORDER_SEQUENCE.to_be_bytes());
                }
                // Brokers name each other, and a client would then go around the proxies.
                for [broker, proxy] in &self.addresses {
                    while let Some(start) = memmem::find(&frame, broker) {
                        frame[start..][..proxy.len()].copy_from_slice(proxy);
                    }
                }
                client.write_all(&frame).await?;
            }
        };
        tokio::select! { ended = up => ended, ended = down => ended }
    }
}

async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let size = stream.read_u32().await?;
    let mut frame = size.to_be_bytes().to_vec();
    frame.resize(4 + size as usize, 0);
    stream.read_exact(&mut frame[4..]).await?;
    Ok(frame)
}
