<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the Spring application's libraries for the harness to download. It builds nothing. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>sprocket</groupId>
  <artifactId>interop-spring</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>2.3.4</version>
    </dependency>
  </dependencies>
</project>
