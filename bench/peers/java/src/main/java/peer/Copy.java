package peer;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import org.postgresql.PGConnection;
import org.postgresql.copy.CopyIn;
import org.postgresql.copy.CopyManager;

/** Postgres's binary COPY format. */
final class Copy {
  interface Row {
    void write(Delivery delivery) throws IOException;
  }

  private static final byte[] SIGNATURE = "PGCOPY\n\377\r\n\0".getBytes(ISO_8859_1);

  /** Postgres works on one piece while the next bodies are parsed. */
  private static final int PIECE = 128 << 10;

  private final CopyManager manager;
  private ByteBuffer buffer = ByteBuffer.allocate(2 * PIECE);

  Copy(Connection connection) throws SQLException {
    manager = connection.unwrap(PGConnection.class).getCopyAPI();
  }

  void into(String columns, List<Delivery> rows, Row row) throws IOException, SQLException {
    if (rows.isEmpty()) {
      return;
    }
    CopyIn stream = manager.copyIn("copy " + columns + " from stdin (format binary)");
    // No flags, and no extension of the header.
    buffer.clear().put(SIGNATURE).putInt(0).putInt(0);
    for (Delivery delivery : rows) {
      row.write(delivery);
      if (buffer.position() >= PIECE) {
        send(stream);
      }
    }
    room(2).putShort((short) -1);
    send(stream);
    stream.endCopy();
  }

  Copy row(int fields) {
    room(2).putShort((short) fields);
    return this;
  }

  Copy text(String value) {
    byte[] bytes = value.getBytes(UTF_8);
    field(bytes.length).put(bytes);
    return this;
  }

  Copy jsonb(byte[] value) {
    if (value == null) {
      room(4).putInt(-1);
    } else {
      // The format's version comes first.
      field(1 + value.length).put((byte) 1).put(value);
    }
    return this;
  }

  Copy int4(int value) {
    field(4).putInt(value);
    return this;
  }

  Copy int8(long value) {
    field(8).putLong(value);
    return this;
  }

  Copy bool(boolean value) {
    field(1).put((byte) (value ? 1 : 0));
    return this;
  }

  private ByteBuffer field(int length) {
    return room(4 + length).putInt(length);
  }

  private ByteBuffer room(int length) {
    if (buffer.remaining() < length) {
      buffer = ByteBuffer.allocate(2 * (buffer.position() + length)).put(buffer.flip());
    }
    return buffer;
  }

  private void send(CopyIn stream) throws SQLException {
    stream.writeToCopy(buffer.array(), 0, buffer.position());
    buffer.clear();
  }
}
