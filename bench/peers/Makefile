# The benchmark builds each peer that it needs through this file.

MAVEN := mvn --batch-mode --quiet compile dependency:copy-dependencies -DincludeScope=runtime

.PHONY: go express stripe-sync camel debezium java lint

go:
	cd go && go build -o target/edge .

express stripe-sync: %: %/node_modules/.package-lock.json
	cd $@ && npx --no-install tsc

camel debezium java:
	cd $@ && rm -rf target/dependency && $(MAVEN)

lint: express stripe-sync
	cd go && ! gofmt -l . | grep . && go vet .

%/node_modules/.package-lock.json: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund
