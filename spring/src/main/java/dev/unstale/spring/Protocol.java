package dev.unstale.spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import org.springframework.core.io.ClassPathResource;

/** The scripts that all readers share, which the build packages from {@code client/lua/tracked}. */
public final class Protocol {
  private Protocol() {}

  public static String text(String file) {
    try {
      return new ClassPathResource("protocol/" + file, Protocol.class).getContentAsString(UTF_8);
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}
