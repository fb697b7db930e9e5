package dev.unstale.spring.web;

import dev.unstale.spring.cache.TrackedCaches;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import org.jspecify.annotations.Nullable;
import org.springframework.core.MethodParameter;
import org.springframework.http.MediaType;
import org.springframework.http.converter.HttpMessageConverter;
import org.springframework.http.server.ServerHttpRequest;
import org.springframework.http.server.ServerHttpResponse;
import org.springframework.web.bind.annotation.ControllerAdvice;
import org.springframework.web.servlet.HandlerInterceptor;
import org.springframework.web.servlet.ModelAndView;
import org.springframework.web.servlet.mvc.method.annotation.ResponseBodyAdvice;

/**
 * Holds back the response to a request that has written, until the daemon has deleted the stamps.
 * Then the client's next request sees the write, whichever thread or instance serves it.
 */
@ControllerAdvice
public class SyncBeforeResponse implements ResponseBodyAdvice<Object>, HandlerInterceptor {
  private final TrackedCaches caches;

  public SyncBeforeResponse(TrackedCaches caches) {
    this.caches = caches;
  }

  @Override
  public boolean supports(
      MethodParameter returned, Class<? extends HttpMessageConverter<?>> converter) {
    return true;
  }

  @Override
  public @Nullable Object beforeBodyWrite(
      @Nullable Object body,
      MethodParameter returned,
      MediaType type,
      Class<? extends HttpMessageConverter<?>> converter,
      ServerHttpRequest request,
      ServerHttpResponse response) {
    caches.sync();
    return body;
  }

  /** For a view, a redirect, or a response with no body. */
  @Override
  public void postHandle(
      HttpServletRequest request,
      HttpServletResponse response,
      Object handler,
      @Nullable ModelAndView view) {
    caches.sync();
  }
}
