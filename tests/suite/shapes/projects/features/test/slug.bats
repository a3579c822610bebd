@test "words are joined by hyphens" {
  run sh slug.sh "Hello World"
  echo "the slug is $output"
  [ "$output" = hello-world ]
}
