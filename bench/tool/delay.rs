//! A TCP proxy that stands for the distance between two machines. It uses threads, since tokio's
//! timers count whole milliseconds.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use super::Outcome;

pub fn serve(listen: SocketAddr, target: SocketAddr, one_way: Duration) -> Outcome {
    let listener = TcpListener::bind(listen)?;
    println!("LISTENING");
    for near in listener.incoming() {
        // A server that is down is seen as a close.
        if let (near, Ok(far)) = (near?, TcpStream::connect(target)) {
            carry(near.try_clone()?, far.try_clone()?, one_way)?;
            carry(far, near, one_way)?;
        }
    }
    Ok(())
}

fn carry(mut from: TcpStream, mut to: TcpStream, delay: Duration) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, under_way) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + delay, buffer[..length].to_vec())).is_ok()
        {}
    });
    thread::spawn(move || {
        for (arrives, bytes) in under_way {
            thread::sleep(arrives.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Write)
    });
    Ok(())
}
