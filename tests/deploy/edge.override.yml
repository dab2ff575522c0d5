networks:
  default:
    name: ${FEDSKEW_TEST_NETWORK}
    external: true
