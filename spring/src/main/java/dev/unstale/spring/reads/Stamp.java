package dev.unstale.spring.reads;

/** A stamp's key and the token that it had. Each character stands for one byte. */
public record Stamp(String key, String token) {}
