//! Makes one broker answer as a replicated cluster does.
//!
//! A broker serves one request of a connection at a time, and answers a write only when its
//! followers have it. Three real brokers would leave a small machine nothing for the contenders.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use memchr::memmem;

const REPLICATION: Duration = Duration::from_millis(2);

const PRODUCE: i16 = 0;
/// Produce, OffsetCommit, InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn, EndTxn and
/// TxnOffsetCommit.
const REPLICATED: [i16; 7] = [PRODUCE, 8, 22, 24, 25, 26, 28];
/// Metadata, FindCoordinator and DescribeCluster.
const NAMING_BROKERS: [i16; 3] = [3, 10, 60];

/// It serves until the benchmark ends.
pub struct Proxy {
    pub port: u16,
    writes: Arc<Writes>,
}

#[derive(Default)]
struct Writes {
    requests: AtomicU64,
    produced_bytes: AtomicU64,
}

impl Proxy {
    pub fn start(broker_port: u16) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let proxy = Self { port: listener.local_addr()?.port(), writes: Arc::default() };
        let (ports, writes) = ([broker_port, proxy.port], proxy.writes.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let writes = writes.clone();
                // A thread sleeps for as long as it is asked to; a runtime's timer would round up.
                std::thread::spawn(move || relay(client, ports, &writes));
            }
        });
        Ok(proxy)
    }

    /// So far: the replicated writes, and the bytes of those that carried messages.
    pub fn writes(&self) -> (u64, u64) {
        (self.writes.requests.load(Relaxed), self.writes.produced_bytes.load(Relaxed))
    }
}

fn relay(mut client: TcpStream, ports: [u16; 2], writes: &Writes) -> io::Result<()> {
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, ports[0]))?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    let [real, own] =
        ports.map(|port| [&b"127.0.0.1"[..], &i32::from(port).to_be_bytes()].concat());
    let mut buffer = Vec::new();
    loop {
        let request = read_frame(&mut client, &mut buffer)?;
        let (api, bytes) = (i16::from_be_bytes([request[4], request[5]]), request.len() as u64);
        broker.write_all(request)?;
        let answer = read_frame(&mut broker, &mut buffer)?;
        if REPLICATED.contains(&api) {
            writes.requests.fetch_add(1, Relaxed);
            writes.produced_bytes.fetch_add(if api == PRODUCE { bytes } else { 0 }, Relaxed);
            std::thread::sleep(REPLICATION);
        }
        // Or the client would go around the proxy.
        while NAMING_BROKERS.contains(&api)
            && let Some(start) = memmem::find(answer, &real)
        {
            answer[start..][..own.len()].copy_from_slice(&own);
        }
        client.write_all(answer)?;
    }
}

/// A request or an answer, with the size that it starts with.
fn read_frame<'a>(stream: &mut TcpStream, buffer: &'a mut Vec<u8>) -> io::Result<&'a mut [u8]> {
    let mut size = [0; 4];
    stream.read_exact(&mut size)?;
    let end = size.len() + u32::from_be_bytes(size) as usize;
    buffer.resize(end.max(buffer.len()), 0);
    buffer[..size.len()].copy_from_slice(&size);
    stream.read_exact(&mut buffer[size.len()..end])?;
    Ok(&mut buffer[..end])
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    /// A proxy in front of a broker that answers each request with itself.
    fn connect() -> (Proxy, u16, TcpStream) {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            let stream = listener.accept().unwrap().0;
            io::copy(&mut &stream, &mut &stream)
        });
        let proxy = Proxy::start(port).unwrap();
        let client = TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port)).unwrap();
        (proxy, port, client)
    }

    fn frame(api: i16, port: u16) -> Vec<u8> {
        [&15u32.to_be_bytes()[..], &api.to_be_bytes(), b"127.0.0.1", &i32::from(port).to_be_bytes()]
            .concat()
    }

    #[test]
    fn writes_that_are_sent_together_wait_one_after_another() {
        let ((proxy, port, mut client), began) = (connect(), Instant::now());
        let mut requests =
            [frame(PRODUCE, port), frame(26, port), frame(1, port)].concat().repeat(5);
        client.write_all(&requests).unwrap();
        client.read_exact(&mut requests).unwrap();
        assert!(began.elapsed() >= 10 * REPLICATION);
        assert_eq!(proxy.writes(), (10, 5 * 19));
    }

    #[test]
    fn only_metadata_names_the_proxy_in_place_of_the_broker() {
        let (proxy, port, mut client) = connect();
        for (api, named) in [(3, proxy.port), (1, port)] {
            client.write_all(&frame(api, port)).unwrap();
            assert_eq!(read_frame(&mut client, &mut Vec::new()).unwrap(), frame(api, named));
        }
    }
}
